#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/variables.hpp"
#include "parallax/oci/image_config.hpp"

namespace brolga::parallax {

/// An image that is ready to mount.
struct Image {
    /// The full reference, or the file's path.
    std::string name;
    /// "sha256:..."; empty for a file that runs in place.
    std::string digest;
    /// The file that holds the SquashFS, and where in it that starts.
    std::string path;
    uint64_t offset = 0;
    /// False if some file is not owned by 0:0, so that the mount has to disguise the owners.
    bool owned_by_root = true;
    ImageConfig config;
};

}  // namespace brolga::parallax

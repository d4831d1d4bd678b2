#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/variables.hpp"

namespace brolga::parallax {

/// What an image says about how to run it.
struct ImageConfig {
    Variables env;
    std::vector<std::string> entrypoint;
    std::vector<std::string> command;
    std::string workdir;
    /// Arguments that always go before the entrypoint and must end by executing what follows them.
    /// A SIF sets up its environment this way, as it keeps it in shell scripts.
    std::vector<std::string> launcher;
};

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

#pragma once

#include <string>
#include <vector>

#include "parallax/pull/acquire.hpp"

namespace brolga::parallax {

struct Build {
    std::string context;
    /// Given to the image in the store.
    std::vector<std::string> names;
    /// For "podman build".
    std::vector<std::string> arguments;
    /// The node-local directory to work below; empty chooses one.
    std::string storage;
    /// Deletes Podman's layer cache there afterwards.
    bool clean = false;
};

/// Has Podman build on this node's own disk, showing its output on stderr, and imports the result.
/// Gives the image's digest.
std::string build_image(const Build& build, const Options& options);

}  // namespace brolga::parallax

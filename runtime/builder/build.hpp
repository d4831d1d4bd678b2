#pragma once

#include <optional>
#include <string>
#include <vector>

#include "edf/site.hpp"
#include "parallax/common/options.hpp"

namespace brolga::runtime {

struct Build {
    std::string context;
    /// Empty for the context's Containerfile or Dockerfile.
    std::string file;
    /// Given to the image in the store.
    std::vector<std::string> names;
    /// For "podman build".
    std::vector<std::string> arguments;
    /// The node-local directory to work below; empty chooses one.
    std::string storage;
    /// Deletes Podman's cache there afterwards.
    bool clean = false;
    /// Where the images that the Containerfile names are sought and imported, and where the result
    /// goes.
    parallax::Options bases;
    parallax::Options result;
};

/// Has Podman build on this node's own disk, showing its output on stderr, and stores the result.
/// Gives the image's digest, or nothing after a failure that it has reported itself.
std::optional<std::string> build_image(const Build& build, const edf::Site& site);

}  // namespace brolga::runtime

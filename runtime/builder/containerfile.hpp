#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"

// Finds the images that a Containerfile names, so that they can come from the stores. What its
// instructions do is left to Podman.
namespace brolga::runtime {

/// What the command line adds to a Containerfile.
struct BuildParameters {
    /// --build-arg, and the predefined ones such as TARGETARCH.
    Variables arguments;
    /// --build-context, by name.
    Variables contexts;
    /// The stage to stop at; empty for the last.
    std::string target;
    bool builds_unused_stages = false;
};

/// An image in FROM, COPY --from or RUN --mount=from.
struct ImageMention {
    /// With its variables expanded.
    std::string image;
    /// That of FROM --platform; empty for the build's own.
    std::string platform;
    int line = 0;
    /// The bytes of the file that name it, and its platform.
    size_t offset = 0;
    size_t size = 0;
};

/// Those in the stages that the target needs, in the file's order. `file` is for messages.
std::vector<ImageMention> find_images(std::string_view text, const std::string& file,
                                      const BuildParameters& parameters);

/// `text` with each mention replaced by the name at the same index.
std::string replace_images(std::string text, const std::vector<ImageMention>& mentions,
                           const std::vector<std::string>& names);

}  // namespace brolga::runtime

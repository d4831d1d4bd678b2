#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "runtime/builder/placeholder.hpp"

namespace brolga::runtime {

/// An image in Podman's storage, with its placeholder exchanged for the stored image.
struct BuiltImage {
    std::string id;
    /// Nothing after FROM scratch or --squash-all.
    std::optional<parallax::Image> base;
    /// The diff IDs of the layers above the base, oldest first.
    std::vector<std::string> layers;
    /// How many of those, from the oldest on, came from Podman's cache.
    size_t cached_layers = 0;
    std::string config_json;
};

/// `started` is when the build began.
BuiltImage read_built_image(const Workspace& workspace, const std::string& id,
                            const std::vector<Placeholder>& placeholders, time_t started);

/// Has Podman write the image's layers from number `first` on below `directory`, as plain tar
/// files.
void export_layers(const BuildPodman& podman, const BuiltImage& image, size_t first,
                   const std::string& directory);
/// Where one of them is then.
std::string exported_layer(const std::string& directory, const std::string& diff_id);

}  // namespace brolga::runtime

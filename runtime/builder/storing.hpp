#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallax/derive/derive.hpp"
#include "runtime/builder/built_image.hpp"

namespace brolga::runtime {

/// Puts a built image in a store, at the cost of what is new in it. Large layers from Podman's
/// cache become a nameless image, on which this build and the next ones rest. The workspace
/// remembers which stored image holds which layers.
class ImageStorer {
public:
    ImageStorer(const BuiltImage& image, const Workspace& workspace,
                const parallax::Options& options);

    /// How many of the image's layers the store has already. The rest must be exported.
    size_t stored_layers() const { return stored_layers_; }

    /// Gives the image's digest.
    std::string store(const std::string& exported, const std::string& origin,
                      const std::vector<std::string>& names);

private:
    std::string note_for(size_t layers) const;
    bool is_large(const std::string& exported, size_t end) const;
    /// Stores the layers up to `end` on what is there.
    void add_layers(const std::string& exported, size_t end, parallax::Derivation derivation);

    const BuiltImage& image_;
    const Workspace& workspace_;
    const parallax::Options& options_;
    size_t stored_layers_ = 0;
    /// The image that holds them.
    std::optional<parallax::AcquiredImage> stored_;
};

}  // namespace brolga::runtime

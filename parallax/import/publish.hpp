#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "parallax/import/search.hpp"
#include "parallax/import/source_image.hpp"
#include "parallax/store/image_use.hpp"
#include "parallax/store/lease.hpp"

namespace brolga::parallax {

struct Publication {
    /// Says whether another process has stored the image meanwhile.
    std::function<bool()> is_stored;
    /// Reuses nothing, and supersedes the stored copy.
    bool repair = false;
};

struct Published {
    StoredImage image;
    /// It began before the image could be seen.
    std::shared_ptr<ImageUse> use;
    std::unique_ptr<Lease> lease;
};

/// Converts an image into `store`, reusing the blocks of a relative that `search` finds. Nothing if
/// it proves to be stored.
std::optional<Published> publish(SourceImage& image, const Store& store, const Search& search,
                                 const Options& options, const Publication& how);

}  // namespace brolga::parallax

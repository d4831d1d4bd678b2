#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "parallax/import/publish.hpp"
#include "parallax/source/source.hpp"

namespace brolga::parallax {

struct UsedImage {
    StoredImage image;
    std::shared_ptr<ImageUse> use;
};

/// Puts layers on top of stored images, in one store.
class Deriver {
public:
    /// Completes a record, given the new layers as uncompressed tars.
    using Describe = std::function<ImageRecord(const std::vector<Descriptor>& layers)>;

    Deriver(Store store, Search& search, const Options& options);

    /// Stores the image that `layers` make of `base`, unless a store has it. It rests on `base` if
    /// it may; if not, on a lower image, or on a flat copy.
    UsedImage add_layers(std::optional<UsedImage> base, std::vector<Layer> layers,
                         const Describe& describe, bool supersede = false);

    /// Stores a derived image again from its own file, after importing any base that has gone. With
    /// `distrust`, it does so even if all its files are there, and replaces damaged bases too.
    UsedImage repair(const StoredImage& image, bool distrust);

    /// Stores an image of another store, with its digest. From then on, this deriver's images rest
    /// on no other store but a site's. With `supersede`, it replaces an earlier copy.
    UsedImage copy(const StoredImage& image, bool supersede);

    /// Imports a source, under no name, unless a store has its image.
    UsedImage import_base(Source& source, bool supersede = false);

private:
    UsedImage store_once(NewImage& image, bool supersede,
                         const std::function<std::optional<StoredImage>()>& find);
    /// The image on which this one rests.
    std::optional<UsedImage> base_of(const StoredImage& image, bool distrust);
    UsedImage import_again(const BaseRecord& base, bool supersede);
    bool can_rest_on(const StoredImage& image) const;
    UsedImage flatten(const StoredImage& image);

    const Store store_;
    Search& search_;
    const Options& options_;
    bool is_copying_ = false;
};

}  // namespace brolga::parallax

#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "parallax/import/search.hpp"
#include "parallax/store/generation.hpp"
#include "parallax/store/image_use.hpp"
#include "parallax/store/lease.hpp"

namespace brolga::parallax {

/// Something that can be stored as an image.
class NewImage {
public:
    virtual ~NewImage() = default;
    /// For messages.
    virtual const std::string& name() const = 0;
    /// Of its manifest.
    virtual const std::string& digest() const = 0;
    /// What a store records of it, less what depends on the conversion.
    virtual ImageRecord record() = 0;
    /// Writes its files. It may share blocks with what `search` finds, unless that is null.
    virtual ConvertResult write(Generation& generation, const Search* search) = 0;
};

struct Publication {
    /// Says whether another process has stored the image meanwhile.
    std::function<bool()> is_stored;
    /// Takes no blocks from relatives, and supersedes the stored copy.
    bool repair = false;
};

struct Published {
    StoredImage image;
    /// It began before the image could be seen.
    std::shared_ptr<ImageUse> use;
    std::unique_ptr<Lease> lease;
};

/// Writes an image into `store`, under its lease. Nothing if it proves to be stored.
std::optional<Published> publish(NewImage& image, const Store& store, const Search& search,
                                 const Options& options, const Publication& how);

}  // namespace brolga::parallax

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallax/oci/manifest.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// Whether the user's policy.json accepts an image of this name from a store whose owner has
/// imported it under a policy of their own.
bool is_taken_on_trust(const std::string& name, const Options& options);

/// Looks through the stores in order. It reads a fixed few files in each, and writes nothing.
class Search {
public:
    struct Named {
        NameRecord record;
        /// Nothing if it is stored only for other platforms, or if a given name has lost its image.
        std::optional<StoredImage> image;
    };

    /// A store that cannot be used is passed over, with a warning.
    explicit Search(const Options& options);

    const std::vector<Store>& stores() const { return stores_; }
    const Platform& platform() const { return platform_; }
    /// Takes in a store that may have been made or changed since, by any node.
    void refresh(const Store& store, const std::string& digest = {});

    /// As `parse_source`, but the start of a stored digest means that digest, unless it is also a
    /// stored name.
    SourceName interpret(const std::string& text, const std::string& pinned_digest) const;

    /// The image for our platform, by its own digest or its index's.
    std::optional<StoredImage> by_digest(const std::string& digest) const;
    /// A derived image whose own files are whole, whatever has become of its bases.
    std::optional<StoredImage> derived(const std::string& digest) const;
    /// As `by_digest` for every platform, once each.
    std::vector<StoredImage> every_platform(const std::string& digest) const;
    /// Throws for a short name that an added store may have, if that store cannot be read.
    std::optional<Named> by_name(const SourceName& source) const;

private:
    void open_added(const std::string& directory);
    std::optional<StoredImage> by_manifest(const std::string& digest) const;
    std::optional<std::string> index(const std::string& digest) const;
    std::vector<Descriptor> images_in(const std::string& digest) const;
    std::optional<Named> first_of(const std::vector<std::string>& names,
                                  bool in_added_stores) const;

    const Options& options_;
    Platform platform_;
    std::vector<Store> stores_;
    /// One that the user has added, and that cannot be read.
    std::string lost_store_;
};

}  // namespace brolga::parallax

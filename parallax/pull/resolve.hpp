#pragma once

#include <optional>
#include <string>

#include "parallax/import/search.hpp"

// Working out which image a name means, apart from importing it.
namespace brolga::parallax {

/// An image as it was asked for.
struct Query {
    SourceName name;
    /// From `pin`; it decides which image is meant.
    std::string pinned_digest;
    /// Goes to the registry even if a stored image has been given the same name.
    bool ignore_given = false;
};

/// What the stores make of a query.
struct Resolution {
    Query query;
    /// Where to import it from, which differs from what was asked only for a given name.
    SourceName source;
    /// In full.
    std::string name;
    /// Empty while only a tag is known.
    std::string digest;
    std::optional<Search::Named> named;
    /// The pull policy takes the stores' word for what that name means.
    bool name_is_settled = false;
    /// For an image in Podman's storage, its name by ID.
    std::optional<std::string> podman_origin;
    /// The image, if the source need not be asked.
    std::optional<StoredImage> stored;

    bool is_remote() const { return source.kind == SourceName::Kind::registry; }
    bool is_given() const { return named && named->record.given; }
};

/// Writes nothing, and asks no registry.
Resolution resolve(const Query& query, const Search& search, const Options& options);

}  // namespace brolga::parallax

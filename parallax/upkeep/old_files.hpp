#pragma once

#include <string>
#include <vector>

#include "parallax/upkeep/listing.hpp"

namespace brolga::parallax {

/// A SquashFS file that takes space although no record names it as its image's, since a repair has
/// superseded it or its record was purged.
struct OldFile {
    std::string digest;
    uint64_t size = 0;
    /// The listed images that rest on it.
    std::vector<const ListedImage*> dependants;
};

std::vector<OldFile> old_files(const Store& store, const Listing& listing);

/// Such as "an old file, kept for app:latest".
std::string describe(const OldFile& file);

}  // namespace brolga::parallax

#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "parallax/store/store.hpp"
#include "parallax/upkeep/usage.hpp"

namespace brolga::parallax {

/// An image whose own files are whole, with what is known about it.
struct ListedImage {
    std::string digest;
    std::string platform;
    std::string path;
    uint64_t size = 0;
    /// As in its record.
    std::string origin;
    bool may_hold_foreign_bytes = false;
    std::vector<BaseRecord> bases;
    bool is_derived = false;
    /// It cannot run until it has been repaired or imported again.
    bool lacks_base = false;
    std::vector<NameRecord> names;
    /// Only a derived image remembers them.
    std::vector<std::string> former_names;
    time_t imported = 0;
    /// Blank to a user who may not list the store's marks.
    Usage usage;

    time_t last_use() const { return std::max(imported, usage.last_use); }
};

/// For a derived image, such as "build:/src/app, formerly app:latest"; empty for any other.
std::string history_of(const ListedImage& image);

struct Listing {
    std::vector<ListedImage> images;
    /// Names whose image is gone, or is in another store.
    std::vector<NameRecord> loose_names;
};

/// Reads each of the store's records and names once.
Listing list_store(const Store& store);
/// With each image's usage, for which Slurm may be asked. `now` decides which marks still count.
Listing list_store(const Store& store, time_t now);

/// What a user's word picks from a listing.
struct Selection {
    /// The names that were meant; for a digest, all those of its images.
    std::vector<NameRecord> names;
    std::vector<const ListedImage*> images;

    bool empty() const { return names.empty() && images.empty(); }
};

/// By name, by digest, or by at least six of a digest's first digits.
Selection select(const Listing& listing, const std::string& word, const Variables& variables);

}  // namespace brolga::parallax

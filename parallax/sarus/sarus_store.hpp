#pragma once

#include <ctime>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "parallax/common/options.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/sarus/image_index.hpp"

// A store that Sarus Suite's Parallax has made. Nothing here writes, locks or touches a file.
namespace brolga::parallax::sarus {

/// An image whose files are all there.
struct SarusImage {
    std::string store;
    IndexEntry entry;
    /// Of its SquashFS file.
    std::string path;
    uint64_t size = 0;
    time_t migrated = 0;
    Platform platform;
    /// JSON documents.
    std::string manifest;
    std::string config;
};

bool is_store(const std::string& directory);
/// False if one of Brolga's stores is in the same directory, as it may be since release 0.2.0.
bool is_only_store(const std::string& directory);
/// Throws for such a directory.
void refuse_store(const std::string& directory);

/// Those of `options.stores` that Parallax has made, with one that the user chose before the rest.
std::vector<std::string> stores_among(const Options& options);
/// Throws if the store is unreadable or damaged, or cannot be trusted.
std::vector<IndexEntry> read_index(const std::string& store, const Options& options);
/// Throws if one of its files is missing or damaged.
SarusImage read_image(const std::string& store, const IndexEntry& entry);

/// Those of all the stores, in the order in which jobs find them. It warns of any that are damaged.
std::vector<SarusImage> list_images(const Options& options);
/// The digests of the images whose ID or digest starts with these digits.
std::set<std::string> digests_starting_with(const std::string& digits, const Options& options);
/// The configuration of the image whose SquashFS file this is, if it lies in such a store.
std::optional<std::string> config_of_file(const std::string& path);

}  // namespace brolga::parallax::sarus

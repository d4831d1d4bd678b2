#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallax/common/options.hpp"
#include "parallax/store/acquired_image.hpp"

// Storing an image that was built, saved or set up on top of another.
namespace brolga::parallax {

/// An OCI layer: a tar archive, plain or compressed with gzip or zstd. It is read twice.
struct NewLayer {
    std::string path;
    uint64_t offset = 0;
    std::optional<uint64_t> size;
};

struct Derivation {
    /// As `acquire` gave it; nothing for an image built from nothing. A .sqsh or .sif file is
    /// copied into the store, once.
    std::optional<Image> base;
    /// Those above the base, oldest first.
    std::vector<NewLayer> layers;
    /// An OCI configuration; empty keeps the base's. Its list of layers is filled in.
    std::string config_json;
    /// Such as "build:/home/bob/app", for listings.
    std::string origin;
    std::vector<std::string> names;
    /// 64 hexadecimal digits by which `find_derived` finds it, or nothing. Like a tag, and unlike a
    /// given name, it lets `gc` remove an image that has long been unused.
    std::string key;
};

/// Stores the image in `options.import_store`, as a thin one if it has a base. The same inputs give
/// the same digest.
AcquiredImage derive(const Derivation& derivation, const Options& options);

/// The image that was derived with this key, in any store, repaired if its base has gone.
std::optional<AcquiredImage> find_derived(const std::string& key, const Options& options);

/// The whole OCI configuration of an acquired image.
std::string config_json_of(const Image& image, const Options& options);

}  // namespace brolga::parallax

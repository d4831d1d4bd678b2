#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The JSON documents that describe an image, in their OCI and Docker forms.
namespace brolga::parallax {

/// The most that a manifest, index or configuration may weigh.
inline constexpr size_t max_document_bytes = 4 << 20;

struct Platform {
    std::string os;
    std::string architecture;
    std::string variant;

    /// "linux/arm64/v8".
    std::string str() const;
    /// True if an image for `other` runs here.
    bool runs(const Platform& other) const;
};

/// "[OS/]ARCHITECTURE[/VARIANT]", by Go's names or uname's. Empty text gives this machine's.
Platform parse_platform(std::string_view text);

struct Descriptor {
    std::string media_type;
    std::string digest;
    uint64_t size = 0;
    /// In an index.
    std::optional<Platform> platform;
    /// The names that it has in an OCI layout's index.json.
    std::vector<std::string> names;
    bool estargz = false;

    bool is_index() const;
};

/// Of the one "layer" of an image that was a .sqsh or .sif file, which is no tar archive.
inline constexpr const char* image_file_layer_type = "application/vnd.brolga.image-file";
/// OCI's name for one of Docker's layer types, which an OCI manifest may not list; any other as it
/// is.
std::string oci_layer_type(const std::string& type);

/// An image's manifest, or an index of them.
struct Manifest {
    bool is_index = false;
    /// An index's images and inner indexes, without attestations and other artifacts.
    std::vector<Descriptor> manifests;
    Descriptor config;
    /// Oldest first.
    std::vector<Descriptor> layers;
};

Manifest parse_manifest(std::string_view text);
/// An OCI manifest, for sources that come with none.
std::string manifest_json(const Descriptor& config, const std::vector<Descriptor>& layers);

/// What the store and the converter need from an image's configuration.
struct ConfigSummary {
    Platform platform;
    std::string created;
    std::vector<std::string> diff_ids;
};

ConfigSummary summarise_config(std::string_view text);
/// The configuration with this as its one layer, so that it tells two image files apart.
std::string with_diff_id(std::string_view config, const std::string& diff_id);

/// Gives the index with this digest, or nothing if it is not to be had.
using IndexLoader = std::function<std::optional<std::string>(const std::string& digest)>;

/// The images below an index, in order, through inner indexes.
std::vector<Descriptor> images_of(const Manifest& index, const IndexLoader& load);
/// The best of them for `platform`.
std::optional<Descriptor> choose_image(const std::vector<Descriptor>& images,
                                       const Platform& platform);

/// An image in the manifest.json that `docker save` writes.
struct SavedImage {
    std::string config;
    std::vector<std::string> names;
    std::vector<std::string> layers;
};

std::vector<SavedImage> parse_saved_images(std::string_view text);

}  // namespace brolga::parallax

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallax/oci/reference.hpp"

// The documents of containers/storage, in which Sarus Suite's Parallax keeps its images.
namespace brolga::parallax::sarus {

/// One image in overlay-images/images.json. Its ID and layer are safe to use as file names.
struct IndexEntry {
    /// 64 hexadecimal digits.
    std::string id;
    std::string top_layer;
    /// Of the manifest that Parallax wrote, which no registry has.
    std::string digest;
    /// That one, and those of any other manifests that are stored with it.
    std::vector<std::string> digests;
    /// Parallax records a name both in full and as it was typed.
    std::vector<Reference> names;

    bool has_name(const Reference& name) const;
    /// True if its ID or one of its digests starts with these hexadecimal digits.
    bool starts_with(std::string_view digits) const;
};

/// `path` is for messages. Names that no user could write are left out.
std::vector<IndexEntry> parse_image_index(std::string_view text, const std::string& path);

/// The digest of the configuration that a manifest names.
std::string config_digest_in(std::string_view manifest, const std::string& path);

}  // namespace brolga::parallax::sarus

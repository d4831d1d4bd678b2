#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "parallax/source/source.hpp"

// Finding the software bills of materials that come with an image.
namespace brolga::parallax {

inline constexpr size_t max_sboms = 16;
inline constexpr size_t max_sbom_bytes = 64 << 20;

struct Sbom {
    /// "spdx-json", "cyclonedx-xml" and the like.
    std::string format;
    /// "referrer", "buildkit", "cosign" or "sif".
    std::string found_in;
    /// Of the document.
    std::string digest;
    uint64_t size = 0;
    /// Empty in a store's list.
    std::string document;
};

struct Sboms {
    std::vector<Sbom> list;
    /// Why others are missing.
    std::vector<std::string> problems;
};

/// Checks a document, and takes it out of any attestation about `subject`. `type` is its media
/// type.
Sbom unwrap_sbom(std::string text, std::string_view type, const std::string& subject);

/// Those of the image with this digest, then those of its index. `indexes` lead to the image.
/// Throws only if it is interrupted: an image runs as well without them.
Sboms find_sboms(Source& source, const std::string& digest,
                 const std::map<std::string, std::string>& indexes);

/// Those in a SIF file; a plain SquashFS has none.
Sboms sboms_in_file(const std::string& path);

}  // namespace brolga::parallax

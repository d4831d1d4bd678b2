#include "parallax/sarus/image_index.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax::sarus {

namespace {

std::string checked_id(const Json& image, const char* key, const std::string& place) {
    std::string id = text_of(image, key);
    if (!is_sha256_digest("sha256:" + id)) {
        throw Error(fmt::format("{}: its \"{}\" is not 64 hexadecimal digits", place, key));
    }
    return id;
}

std::vector<std::string> digests_of(const Json& image) {
    const Json& stored = member(image, "big-data-digests");
    std::vector<std::string> digests{text_of(stored, "manifest"), text_of(image, "digest")};
    for (const auto& [key, digest] : stored.items()) {
        if (key.starts_with("manifest-")) {
            digests.push_back(digest.get<std::string>());
        }
    }
    std::erase_if(digests, [](const std::string& digest) { return !is_sha256_digest(digest); });
    return digests;
}

std::vector<Reference> names_of(const Json& image) {
    std::vector<Reference> names;
    std::set<std::string> seen;
    for (const Json& text : member(image, "names")) {
        try {
            Reference name = parse_reference(text.get<std::string>());
            if (seen.insert(name.str()).second) {
                names.push_back(std::move(name));
            }
        } catch (const Error& error) {
            log::debug(error.what());
        }
    }
    return names;
}

}  // namespace

bool IndexEntry::has_name(const Reference& name) const {
    return std::any_of(names.begin(), names.end(),
                       [wanted = name.str()](const Reference& own) { return own.str() == wanted; });
}

bool IndexEntry::starts_with(std::string_view digits) const {
    return id.starts_with(digits) ||
           std::any_of(digests.begin(), digests.end(),
                       [&](const std::string& own) { return digest_hex(own).starts_with(digits); });
}

std::vector<IndexEntry> parse_image_index(std::string_view text, const std::string& path) {
    return read_json(text, quote(path), [&](const Json& images) {
        if (!images.is_array() && !images.is_null()) {
            throw Error(quote(path) + " is not a list of images");
        }
        std::vector<IndexEntry> entries;
        size_t number = 0;
        for (const Json& image : images) {
            const std::string place = fmt::format("{}, image {}", quote(path), ++number);
            IndexEntry entry{.id = checked_id(image, "id", place)};
            // An index of several platforms' images is listed too, and has no files.
            if (text_of(image, "layer").empty()) {
                continue;
            }
            entry.top_layer = checked_id(image, "layer", place);
            entry.digests = digests_of(image);
            entry.digest = entry.digests.empty() ? "sha256:" + entry.id : entry.digests[0];
            entry.names = names_of(image);
            entries.push_back(std::move(entry));
        }
        return entries;
    });
}

std::string config_digest_in(std::string_view manifest, const std::string& path) {
    // Not `parse_manifest`: Parallax writes a "schemaVersion" of 0.
    std::string digest = read_json(manifest, quote(path), [](const Json& root) {
        return text_of(member(root, "config"), "digest");
    });
    if (!is_sha256_digest(digest)) {
        throw Error(quote(path) + " names no configuration");
    }
    return digest;
}

}  // namespace brolga::parallax::sarus

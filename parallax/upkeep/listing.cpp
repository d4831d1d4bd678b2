#include "parallax/upkeep/listing.hpp"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/registry/settings.hpp"
#include "parallax/store/given_names.hpp"
#include "parallax/store/key_names.hpp"

namespace brolga::parallax {

namespace {

Selection select_name(const Listing& listing, const std::string& name) {
    Selection chosen;
    const auto find_in = [&](const std::vector<NameRecord>& names) {
        const auto found = std::find_if(names.begin(), names.end(), [&](const NameRecord& each) {
            return is_key_name(name) ? each.name.starts_with(name) : each.name == name;
        });
        if (found != names.end()) {
            chosen.names = {*found};
        }
        return found != names.end();
    };
    find_in(listing.loose_names);
    for (const ListedImage& image : listing.images) {
        if (find_in(image.names)) {
            chosen.images.push_back(&image);
        }
    }
    return chosen;
}

Selection select_digest(const Listing& listing, const std::string& start) {
    Selection chosen;
    std::set<std::string> digests;
    for (const ListedImage& image : listing.images) {
        std::string match = image.digest.starts_with(start) ? image.digest : "";
        for (const NameRecord& name : image.names) {
            match = name.digest.starts_with(start) ? name.digest : match;
        }
        if (!match.empty()) {
            digests.insert(match);
            chosen.images.push_back(&image);
            chosen.names.insert(chosen.names.end(), image.names.begin(), image.names.end());
        }
    }
    if (digests.size() > 1) {
        throw Error("several images have a digest that starts with " + start, "give more digits");
    }
    return chosen;
}

}  // namespace

std::string history_of(const ListedImage& image) {
    return !image.is_derived
               ? ""
               : image.origin + (image.former_names.empty()
                                     ? ""
                                     : ", formerly " + joined(image.former_names, " and "));
}

Listing list_store(const Store& store) {
    Listing listing;
    std::map<std::string, size_t> positions;
    for (const std::string& digest : store.image_digests()) {
        const auto record = store.image_apart_from_bases(digest);
        if (const auto status = record ? status_of(store.image_file(*record)) : std::nullopt) {
            positions[digest] = listing.images.size();
            listing.images.push_back({.digest = digest,
                                      .platform = record->platform,
                                      .path = store.image_file(*record),
                                      .size = record->size,
                                      .origin = record->origin,
                                      .may_hold_foreign_bytes = record->may_hold_foreign_bytes(),
                                      .bases = record->bases,
                                      .is_derived = record->is_derived,
                                      .lacks_base = !record->bases.empty() && !store.image(digest),
                                      .former_names = record->is_derived
                                                          ? former_names(store, digest)
                                                          : std::vector<std::string>(),
                                      .imported = status->st_mtime});
        }
    }
    for (const NameRecord& name : store.names()) {
        std::set<size_t> its_images;
        for (const std::string& digest : positions.contains(name.digest)
                                             ? std::vector{name.digest}
                                             : store.manifests_of(name.digest)) {
            if (positions.contains(digest) && its_images.insert(positions[digest]).second) {
                listing.images[positions[digest]].names.push_back(name);
                std::erase(listing.images[positions[digest]].former_names, name.name);
            }
        }
        if (its_images.empty()) {
            listing.loose_names.push_back(name);
        }
    }
    return listing;
}

Listing list_store(const Store& store, time_t now) {
    StoreUsage usage;
    try {
        usage = read_usage(store, now);
    } catch (const SystemError& error) {
        log::debug(error.what());
    }
    Listing listing = list_store(store);
    for (ListedImage& image : listing.images) {
        image.usage = usage.of(image.digest);
        add_stamp(image.usage, store.path(Store::record_file(image.digest)), now);
    }
    return listing;
}

Selection select(const Listing& listing, const std::string& word, const Variables& variables) {
    const SourceName source = parse_source(word);
    Selection chosen = select_name(listing, source.str());
    if (source.kind == SourceName::Kind::registry) {
        for (const Reference& full : other_spellings(source.reference, variables)) {
            chosen = chosen.empty() ? select_name(listing, full.str()) : chosen;
        }
    }
    const std::string digest = !source.reference.digest.empty() ? source.reference.digest
                               : word.starts_with("sha256:")    ? word
                                                                : "sha256:" + word;
    return chosen.empty() && digest.size() >= 13 ? select_digest(listing, digest) : chosen;
}

}  // namespace brolga::parallax

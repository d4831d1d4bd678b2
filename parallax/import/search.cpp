#include "parallax/import/search.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/import/enforce.hpp"
#include "parallax/registry/settings.hpp"
#include "parallax/sarus/sarus_store.hpp"
#include "parallax/store/key_names.hpp"

namespace brolga::parallax {

namespace {

/// No registry is asked: its image of that name would be a stranger's.
std::string digest_for_key_name(const std::string& word, const Search& search) {
    for (const Store& store : search.stores()) {
        for (const NameRecord& name : store.names()) {
            if (name.name.starts_with(word) &&
                (search.derived(name.digest) || search.by_digest(name.digest))) {
                return name.digest;
            }
        }
    }
    throw ImageNotFound("no store has the files of " + short_name(word),
                        "it was made by an EDF's [setup]; use that EDF to set it up again");
}

}  // namespace

bool is_taken_on_trust(const std::string& name, const Options& options) {
    const SourceName source = parse_source(name);
    return source.kind != SourceName::Kind::registry || source.reference.host.empty() ||
           policy_for(options).rule(identity_of(source.reference)).accepts_anything();
}

Search::Search(const Options& options)
    : options_(options), platform_(parse_platform(options.platform)) {
    for (const std::string& directory : options.stores) {
        if (options.kind_of(directory) == StoreKind::added) {
            open_added(directory);
            continue;
        }
        try {
            if (auto store = Store::open(directory, options)) {
                stores_.push_back(std::move(*store));
            }
        } catch (const SystemError& error) {
            // Another project's store is none of this user's business.
            const bool expected =
                error.code() == EACCES && options.kind_of(directory) == StoreKind::project;
            (expected ? log::debug : log::warn)(error.what());
        } catch (const Error& error) {
            log::warn(error.what());
        }
    }
}

void Search::open_added(const std::string& directory) {
    std::string problem =
        fmt::format("there is no store in {}; correct the variable", quote(directory));
    try {
        if (auto store = Store::open(directory, options_)) {
            return stores_.push_back(std::move(*store));
        }
        if (sarus::is_store(directory)) {
            return;
        }
    } catch (const Error& error) {
        problem = fmt::format(
            "{}; its owner can make one that others may read, with \"brolga pull --store DIR "
            "--share=all\"",
            error.what());
    }
    log::warn("EDF_IMAGESTORE_PATH: " + problem);
    lost_store_ = directory;
}

void Search::refresh(const Store& store, const std::string& digest) {
    store.refresh(digest);
    if (std::none_of(stores_.begin(), stores_.end(),
                     [&](const Store& each) { return each.directory() == store.directory(); })) {
        stores_.push_back(store);
    }
}

SourceName Search::interpret(const std::string& text, const std::string& pinned_digest) const {
    constexpr std::string_view prefix = "sha256:";
    constexpr size_t fewest_digits = 6;
    // So many are no word: a registry's image of that name would be a stranger's.
    constexpr size_t digits_shown = 12;
    if (is_key_name(text)) {
        return parse_source(pinned_digest.empty() ? digest_for_key_name(text, *this)
                                                  : pinned_digest);
    }
    SourceName source = parse_source(text);
    const std::string digits = text.substr(text.starts_with(prefix) ? prefix.size() : 0);
    if (source.kind != SourceName::Kind::registry || digits.size() < fewest_digits ||
        digits.find_first_not_of("0123456789abcdef") != std::string::npos) {
        return source;
    }
    std::set<std::string> matches;
    if (!pinned_digest.empty()) {
        if (!digest_hex(pinned_digest).starts_with(digits)) {
            return source;
        }
        matches.insert(pinned_digest);
    } else if (by_name(source)) {
        return source;
    } else {
        matches = sarus::digests_starting_with(digits, options_);
        for (const Store& store : stores_) {
            for (const char* directory : {"images", "indexes"}) {
                for (const std::string& name : list_directory(store.path(directory))) {
                    if (name.starts_with(digits) && is_sha256_digest("sha256:" + name)) {
                        matches.insert("sha256:" + name);
                    }
                }
            }
        }
    }
    if (matches.size() > 1) {
        throw Error("several images have a digest that starts with " + digits, "give more digits");
    }
    if (matches.empty() && (digits.size() >= digits_shown || digits != text)) {
        throw ImageNotFound("no store has an image whose digest starts with " + digits,
                            "see \"brolga images\"; for a repository of that name, add its tag");
    }
    return matches.empty() ? source : parse_source(*matches.begin());
}

std::optional<StoredImage> Search::by_manifest(const std::string& digest) const {
    for (const Store& store : stores_) {
        if (auto record = store.image(digest)) {
            return StoredImage{store, std::move(*record)};
        }
    }
    return std::nullopt;
}

std::optional<std::string> Search::index(const std::string& digest) const {
    for (const Store& store : stores_) {
        if (auto text = store.index(digest)) {
            return text;
        }
    }
    return std::nullopt;
}

std::vector<Descriptor> Search::images_in(const std::string& digest) const {
    const auto text = index(digest);
    if (!text) {
        return {{.digest = digest}};
    }
    return images_of(parse_manifest(*text), [&](const std::string& inner) { return index(inner); });
}

std::optional<StoredImage> Search::by_digest(const std::string& digest) const {
    const auto chosen = choose_image(images_in(digest), platform_);
    return chosen ? by_manifest(chosen->digest) : std::nullopt;
}

std::optional<StoredImage> Search::derived(const std::string& digest) const {
    for (const Store& store : stores_) {
        if (auto record = store.image_apart_from_bases(digest); record && record->is_derived) {
            return StoredImage{store, std::move(*record)};
        }
    }
    return std::nullopt;
}

std::vector<StoredImage> Search::every_platform(const std::string& digest) const {
    std::vector<StoredImage> found;
    for (const Descriptor& image : images_in(digest)) {
        if (auto stored = by_manifest(image.digest)) {
            found.push_back(std::move(*stored));
        }
    }
    return found;
}

std::optional<Search::Named> Search::first_of(const std::vector<std::string>& names,
                                              bool in_added_stores) const {
    std::optional<Named> for_other_platform;
    for (const Store& store : stores_) {
        if ((options_.kind_of(store.directory()) == StoreKind::added) != in_added_stores) {
            continue;
        }
        for (const std::string& name : names) {
            const auto record = store.name(name);
            if (!record || (in_added_stores && !is_taken_on_trust(name, options_))) {
                continue;
            }
            Named named{*record, by_digest(record->digest)};
            // A given name never falls through to a registry's image of the same name.
            if (named.image || record->given) {
                return named;
            }
            if (!for_other_platform && !every_platform(record->digest).empty()) {
                for_other_platform = named;
            }
        }
    }
    return for_other_platform;
}

std::optional<Search::Named> Search::by_name(const SourceName& source) const {
    const bool is_short =
        source.kind == SourceName::Kind::registry && source.reference.host.empty();
    // A name in an added store hides none that would mean something without it.
    for (const bool in_added_stores : {false, true}) {
        auto named = first_of({source.str()}, in_added_stores);
        if (!named && source.kind == SourceName::Kind::registry) {
            std::vector<std::string> names;
            for (const Reference& full : other_spellings(source.reference, options_.variables)) {
                names.push_back(full.str());
            }
            named = first_of(names, in_added_stores);
        }
        if (named) {
            return named;
        }
    }
    // A registry's image of the same name would be a stranger's.
    if (is_short && !lost_store_.empty()) {
        throw Error(fmt::format("{} may be in the store {}, which cannot be read",
                                quote(source.str()), quote(lost_store_)),
                    "take that store out of EDF_IMAGESTORE_PATH, or write the image's name with "
                    "its registry");
    }
    return std::nullopt;
}

}  // namespace brolga::parallax

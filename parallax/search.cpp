#include "parallax/search.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "parallax/registry/settings.hpp"

namespace brolga::parallax {

Search::Search(const Options& options)
    : options_(options), platform_(parse_platform(options.platform)) {
    for (const std::string& directory : options.stores) {
        try {
            if (auto store = Store::open(directory, options)) {
                stores_.push_back(std::move(*store));
            }
        } catch (const SystemError& error) {
            // Another project's store is none of this user's business.
            const auto kind = options.store_kinds.find(directory);
            const bool expected = error.code() == EACCES && kind != options.store_kinds.end() &&
                                  kind->second == StoreKind::project;
            (expected ? log::debug : log::warn)(error.what());
        } catch (const Error& error) {
            log::warn(error.what());
        }
    }
}

void Search::refresh(const Store& store, const std::string& digest) {
    store.refresh(digest);
    if (std::none_of(stores_.begin(), stores_.end(),
                     [&](const Store& each) { return each.directory() == store.directory(); })) {
        stores_.push_back(store);
    }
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

std::vector<StoredImage> Search::every_platform(const std::string& digest) const {
    std::vector<StoredImage> found;
    for (const Descriptor& image : images_in(digest)) {
        if (auto stored = by_manifest(image.digest)) {
            found.push_back(std::move(*stored));
        }
    }
    return found;
}

std::optional<Search::Named> Search::first_of(const std::vector<std::string>& names) const {
    std::optional<Named> for_other_platform;
    for (const Store& store : stores_) {
        for (const std::string& name : names) {
            const auto record = store.name(name);
            if (!record) {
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
    if (auto named = first_of({source.str()});
        named || source.kind != SourceName::Kind::registry || !source.reference.host.empty()) {
        return named;
    }
    std::vector<std::string> names;
    for (const Reference& full :
         RegistriesConf::load(options_.variables).candidates(source.reference)) {
        names.push_back(full.str());
    }
    return first_of(names);
}

}  // namespace brolga::parallax

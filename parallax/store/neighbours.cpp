#include "parallax/store/neighbours.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "parallax/store/marks.hpp"

namespace brolga::parallax {

Neighbours::Neighbours(Store own, const Options& options) : own_(std::move(own)) {
    for (const auto* directories : {&options.stores, &options.unsearched_stores}) {
        for (const std::string& directory : *directories) {
            try {
                auto store = Store::open(directory, options);
                if (store && !store->is(own_)) {
                    others_.push_back(std::move(*store));
                }
            } catch (const Error& error) {
                log::debug(error.what());
            }
        }
    }
}

std::vector<std::string> Neighbours::manifests_of(const std::string& digest) const {
    const auto has_index = [&](const Store& store) { return store.index(digest).has_value(); };
    const auto other =
        has_index(own_) ? others_.end() : std::find_if(others_.begin(), others_.end(), has_index);
    return (other == others_.end() ? own_ : *other).manifests_of(digest);
}

bool Neighbours::leads_somewhere(const std::string& digest) const {
    const std::vector<std::string> images = manifests_of(digest);
    const auto has_one = [&](const Store& store) {
        return std::any_of(images.begin(), images.end(), [&](const std::string& image) {
            return store.has_directory_for(image);
        });
    };
    return has_one(own_) || std::any_of(others_.begin(), others_.end(), has_one);
}

std::map<std::string, std::vector<Neighbours::Name>> Neighbours::dependent_names() const {
    std::map<std::string, std::vector<Name>> names;
    for (const Store& store : others_) {
        for (const NameRecord& name : store.names()) {
            for (const std::string& image : manifests_of(name.digest)) {
                if (own_.has_directory_for(image) && !store.image(image)) {
                    names[image].push_back({name, store.directory()});
                }
            }
        }
    }
    return names;
}

/// The same under any spelling of the store's directory.
std::string Neighbours::file_of(const NameRecord& name) const {
    return std::filesystem::weakly_canonical(own_.path(Store::name_file(name.name)));
}

void Neighbours::announce(const NameRecord& name) const {
    for (const std::string& image : manifests_of(name.digest)) {
        for (const Store& store : others_) {
            if (store.image(image) && !own_.image(image)) {
                mark_named(store, image, file_of(name));
            }
        }
    }
}

void Neighbours::retract(const NameRecord& name) const {
    for (const std::string& image : manifests_of(name.digest)) {
        for (const Store& store : others_) {
            unmark_named(store, image, file_of(name));
        }
    }
}

}  // namespace brolga::parallax

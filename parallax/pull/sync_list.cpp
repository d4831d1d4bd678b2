#include "parallax/pull/sync_list.hpp"

#include <algorithm>
#include <set>

#include "parallax/common/toml.hpp"
#include "parallax/pull/pull.hpp"

namespace brolga::parallax {

namespace {

void refuse_unknown_keys(const toml::table& table, const std::vector<std::string>& known) {
    for (const auto& [key, value] : table) {
        if (std::find(known.begin(), known.end(), key.str()) == known.end()) {
            const auto meant = closest(key.str(), known);
            throw toml_error(value, "unknown key " + quote(key.str()),
                             meant ? "did you mean " + quote(*meant) + "?"
                                   : "the keys here are " + joined(known, ", "));
        }
    }
}

}  // namespace

SyncList parse_sync_list(const std::string& text, const std::string& path) {
    const toml::table root = parse_toml(text, path);
    refuse_unknown_keys(root, {"store", "platforms", "image"});
    if (!root.contains("image")) {
        throw Error(path + " lists no image",
                    "add an [[image]] with a source; to empty the store, write \"image = []\"");
    }
    SyncList list{toml_value<std::string>(root, "store")};
    if (root.contains("store") && !list.store.starts_with('/')) {
        throw toml_error(*root.get("store"), "\"store\" must be an absolute path");
    }
    std::set<std::string> taken;
    for (const toml::table* image : toml_tables(root, "image")) {
        refuse_unknown_keys(*image, {"source", "name", "names", "platforms"});
        SyncList::Entry entry{
            toml_value<std::string>(*image, "source"), toml_strings(*image, "names"),
            toml_strings(image->contains("platforms") ? *image : root, "platforms")};
        if (image->contains("name")) {
            entry.names.push_back(toml_value<std::string>(*image, "name"));
        }
        if (entry.platforms.empty()) {
            entry.platforms.emplace_back();
        }
        try {
            if (entry.source.empty()) {
                throw Error("this image has no \"source\"");
            }
            parse_source(entry.source);
            for (const std::string& platform : entry.platforms) {
                parse_platform(platform);
            }
            for (std::string& name : entry.names) {
                name = checked_given_name(name);
                if (!taken.insert(name).second) {
                    throw Error("the name " + quote(name) + " is given twice");
                }
            }
        } catch (const Error& error) {
            throw toml_error(*image, error.what(), error.hint());
        }
        list.images.push_back(std::move(entry));
    }
    return list;
}

}  // namespace brolga::parallax

#include "hooks/selection/feature.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "base/toml_depth.hpp"

namespace brolga::hooks {

namespace {

constexpr size_t max_feature_size = 256 << 10;

template <typename Owner, typename Value>
using Keys = std::vector<std::pair<std::string_view, Value Owner::*>>;

const Keys<Recipe, Names> recipe_paths{
    {"search", &Recipe::search},
    {"plugins", &Recipe::plugins},
    {"mounts", &Recipe::mounts},
    {"writable_mounts", &Recipe::writable_mounts},
    {"image_suffices", &Recipe::image_suffices},
    {"devices", &Recipe::devices},
    {"optional_devices", &Recipe::optional_devices},
    {"image_search", &Recipe::image_search},
};
const Keys<Recipe, Names> recipe_lists{{"programs", &Recipe::programs},
                                       {"image_has", &Recipe::image_has},
                                       {"interface", &Recipe::interface},
                                       {"image_links", &Recipe::image_links}};
const Keys<Recipe, std::vector<Names>> recipe_libraries{
    {"libraries", &Recipe::libraries}, {"optional_libraries", &Recipe::optional_libraries}};
const Keys<Recipe, Variables> recipe_tables{{"env", &Recipe::env},
                                            {"force_env", &Recipe::force_env}};
const Keys<Feature, Names> feature_lists{
    {"aliases", &Feature::aliases},
    {"switches", &Feature::switches},
    {"enabled_by", &Feature::enabled_by},
    {"needs", &Feature::needs},
    {"needs_one_of", &Feature::needs_one_of},
    {"wants", &Feature::wants},
    {"gpus", &Feature::gpus},
};
const Keys<Feature, std::string> feature_strings{
    {"summary", &Feature::summary}, {"cdi", &Feature::cdi}, {"action", &Feature::action}};

class Reader {
public:
    explicit Reader(const std::string& path) : path_(path) {}

    void read(Feature& feature, const toml::table& table) {
        for (const auto& [key, node] : table) {
            start(key.str());
            if (take(feature, feature_lists, node) || take(feature, feature_strings, node)) {
                check_action(feature, node);
            } else if (is("options")) {
                read(feature.options, node);
            } else if (is("env_with")) {
                read(feature.env_with, node);
            } else if (is("netstack")) {
                read(feature.netstack, node);
            } else if (is("all_variants")) {
                read(feature.all_variants, node);
            } else if (is("variants")) {
                read_variants(feature, node);
            } else {
                read_recipe_key(feature.recipe, node);
            }
        }
    }

private:
    void start(std::string_view key) {
        key_ = key;
        tried_.clear();
    }

    bool is(std::string_view key) {
        tried_.emplace_back(key);
        return key == key_;
    }

    template <typename Owner, typename Value>
    bool take(Owner& owner, const Keys<Owner, Value>& keys, const toml::node& node) {
        for (const auto& [key, member] : keys) {
            if (is(key)) {
                read(owner.*member, node);
                return true;
            }
        }
        return false;
    }

    void check_action(const Feature& feature, const toml::node& node) const {
        const Names actions{"", "cuda", "glibc", "mps", "pytorch", "ssh"};
        expect(contains(actions, feature.action), node, "cuda, glibc, mps, pytorch or ssh");
    }

    void read_variants(Feature& feature, const toml::node& node) {
        expect(node.is_table(), node, "a table");
        for (const auto& [name, variant] : *node.as_table()) {
            start(name.str());
            expect(variant.is_table(), variant, "a table");
            Recipe& recipe = feature.variants[key_];
            for (const auto& [key, value] : *variant.as_table()) {
                start(key.str());
                read_recipe_key(recipe, value);
            }
        }
    }

    void read_recipe_key(Recipe& recipe, const toml::node& node) {
        if (take(recipe, recipe_paths, node)) {
            for (const toml::node& each : *node.as_array()) {
                const std::string& path = each.as_string()->get();
                expect(path.starts_with('/') || path.starts_with('{'), each, "absolute paths");
            }
        } else if (is("search_only")) {
            read(recipe.search_only, node);
        } else if (!take(recipe, recipe_lists, node) && !take(recipe, recipe_libraries, node) &&
                   !take(recipe, recipe_tables, node)) {
            const auto meant = closest(key_, tried_);
            throw Error(fmt::format("{}: unknown key {}", place(node), quote(key_)),
                        meant ? "did you mean " + quote(*meant) + "?"
                              : "the keys are " + joined(tried_, ", "));
        }
    }

    void read(bool& value, const toml::node& node) const {
        expect(node.is_boolean(), node, "true or false");
        value = node.value_or(false);
    }

    void read(std::string& value, const toml::node& node) const {
        expect(node.is_string(), node, "a string");
        value = node.as_string()->get();
        expect(value.find('\0') == std::string::npos, node, "text with no NUL");
    }

    void read(Names& list, const toml::node& node) const {
        expect(node.is_array(), node, "a list");
        list.clear();
        for (const toml::node& each : *node.as_array()) {
            read(list.emplace_back(), each);
            expect(!list.back().empty(), each, "names that are not empty");
        }
    }

    void read(std::vector<Names>& libraries, const toml::node& node) const {
        expect(node.is_array(), node, "a list");
        libraries.clear();
        for (const toml::node& each : *node.as_array()) {
            Names& names = libraries.emplace_back();
            if (each.is_array()) {
                read(names, each);
            } else {
                read(names.emplace_back(), each);
            }
            expect(!names.empty() && !names[0].empty(), each, "names that are not empty");
        }
    }

    template <typename Value, typename Order>
    void read(std::map<std::string, Value, Order>& table, const toml::node& node) const {
        expect(node.is_table(), node, "a table");
        for (const auto& [name, value] : *node.as_table()) {
            read(table[std::string(name.str())], value);
        }
    }

    void expect(bool is_met, const toml::node& node, std::string_view what) const {
        if (!is_met) {
            throw Error(fmt::format("{}: {} takes {}", place(node), quote(key_), what));
        }
    }

    std::string place(const toml::node& node) const {
        return fmt::format("{}:{}", path_, node.source().begin.line);
    }

    const std::string& path_;
    std::string key_;
    /// The keys that `key_` has been compared with, for the hint if it is none of them.
    Names tried_;
};

}  // namespace

void read_feature(Feature& feature, std::string_view text, const std::string& path) {
    refuse_deep_keys(text, path);
    try {
        Reader(path).read(feature, toml::parse(text));
    } catch (const toml::parse_error& error) {
        throw Error(fmt::format("{}:{}: {}", path, error.source().begin.line, error.description()));
    }
}

Names Feature::annotations_for(std::string_view option) const {
    Names keys = option == "enabled" ? switches : Names();
    Names names{name};
    names.insert(names.end(), aliases.begin(), aliases.end());
    for (const std::string& each : names) {
        keys.push_back(fmt::format("{}.{}", each, option));
        keys.push_back(fmt::format("{}{}.{}", long_prefix, each, option));
    }
    return keys;
}

std::string Feature::option(std::string_view option, const Annotations& annotations) const {
    for (const std::string& key : annotations_for(option)) {
        if (const auto found = annotations.find(key); found != annotations.end()) {
            return found->second;
        }
    }
    return value_or(options, option);
}

Switch Feature::switched(const Annotations& annotations) const {
    static const std::map<std::string, Switch> values{
        {"false", Switch::off}, {"auto", Switch::automatic}, {"true", Switch::on}};
    Switch state = Switch::unset;
    for (const std::string& key : annotations_for("enabled")) {
        const auto found = annotations.find(key);
        if (found == annotations.end()) {
            continue;
        }
        if (!values.contains(found->second)) {
            throw Error(fmt::format("the annotation {} is {}", key, quote(found->second)),
                        R"(write "true", "false" or "auto")");
        }
        state = std::min(state, values.at(found->second));
    }
    return state;
}

Catalogue::Catalogue(const Names& directories) {
    for (const std::string& directory : directories) {
        std::error_code failure;
        for (const auto& entry : std::filesystem::directory_iterator(directory, failure)) {
            const std::filesystem::path& path = entry.path();
            if (path.extension() == ".toml" && !path.filename().string().starts_with('.')) {
                files_[path.stem()].push_back({path, read_file(path, max_feature_size)});
            }
        }
        if (failure && failure != std::errc::no_such_file_or_directory) {
            throw SystemError("cannot list " + quote(directory), failure.value());
        }
    }
}

Catalogue Catalogue::of_site(const std::string& site_directory) {
    return Catalogue({installed_path("share/brolga/features"), site_directory + "/features.d"});
}

const Feature* Catalogue::find(const std::string& name) {
    const auto files = files_.find(name);
    if (files == files_.end()) {
        return nullptr;
    }
    if (!features_.contains(name)) {
        Feature feature{.name = name};
        for (const File& file : files->second) {
            read_feature(feature, file.text, file.path);
        }
        features_.emplace(name, std::move(feature));
    }
    return &features_.at(name);
}

std::vector<const Feature*> Catalogue::all() {
    std::vector<const Feature*> features;
    features.reserve(files_.size());
    for (const auto& each : files_) {
        features.push_back(find(each.first));
    }
    return features;
}

std::vector<const Feature*> Catalogue::candidates(const Annotations& annotations) {
    // Searching text is far quicker than parsing it, and every launch comes through here.
    Names clues{"enabled_by"};
    Names named;
    for (const auto& each : annotations) {
        std::string_view key = each.first;
        clues.push_back(each.first);
        key.remove_prefix(key.starts_with(long_prefix) ? long_prefix.size() : 0);
        named.emplace_back(key.substr(0, key.rfind('.')));
        clues.push_back(named.back());
    }
    const auto has_clue = [&](const File& file) {
        return std::any_of(clues.begin(), clues.end(), [&](const std::string& clue) {
            return file.text.find(clue) != std::string::npos;
        });
    };
    std::vector<const Feature*> features;
    for (const auto& [name, files] : files_) {
        if (contains(named, name) || std::any_of(files.begin(), files.end(), has_clue)) {
            features.push_back(find(name));
        }
    }
    return features;
}

}  // namespace brolga::hooks

#include "edf/annotations.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/fd.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "edf/document.hpp"
#include "edf/limits.hpp"

namespace brolga::edf {

namespace {

constexpr std::string_view hooks_prefix = "com.hooks.";

using Words = std::vector<std::string>;

/// What a feature's file says about its annotations. hooks/ reads the rest, and reports any faults.
struct Feature {
    Words names;
    /// Whole keys that stand for NAME.enabled.
    Words switches;
    Words options{"enabled", "variant", "abi"};
};

Feature read_feature(const std::filesystem::path& file) {
    Feature feature{.names = {file.stem()}};
    Faults ignored;
    const Node document = parse_document(read_file(file, limits::file_bytes), file, ignored);
    for (const Node& list : document.children) {
        for (const Node& entry : list.children) {
            if (list.key == "aliases" || list.key == "switches") {
                (list.key == "aliases" ? feature.names : feature.switches).push_back(entry.text);
            } else if (list.key == "options" && entry.key != "abi") {
                feature.options.push_back(entry.key);
            }
        }
    }
    return feature;
}

const std::vector<Feature>& features() {
    static const std::vector<Feature> all = [] {
        std::set<std::filesystem::path> files;
        std::error_code absent;
        for (const auto& entry :
             std::filesystem::directory_iterator(installed_path("share/brolga/features"), absent)) {
            if (entry.path().extension() == ".toml") {
                files.insert(entry);
            }
        }
        std::vector<Feature> read;
        std::transform(files.begin(), files.end(), std::back_inserter(read), read_feature);
        return read;
    }();
    return all;
}

bool has(const Words& words, std::string_view word) {
    return std::find(words.begin(), words.end(), word) != words.end();
}

std::string_view feature_of(std::string_view key) {
    key = key.substr(0, key.rfind('.'));
    return key.substr(key.rfind('.') + 1);
}

}  // namespace

std::vector<std::string> spellings(std::string_view key) {
    std::string name(key.substr(key.starts_with(hooks_prefix) ? hooks_prefix.size() : 0));
    Feature meant{.names = {std::string(feature_of(name))}};
    for (const Feature& feature : features()) {
        name = has(feature.switches, key) ? feature.names[0] + ".enabled" : name;
        meant = has(feature.names, feature_of(name)) ? feature : meant;
    }
    if (std::count(name.begin(), name.end(), '.') != 1) {
        return {std::string(key)};
    }
    Words keys;
    for (const std::string& each : meant.names) {
        keys.push_back(each + name.substr(name.find('.')));
        keys.push_back(std::string(hooks_prefix) + keys.back());
    }
    if (name.ends_with(".enabled")) {
        keys.insert(keys.end(), meant.switches.begin(), meant.switches.end());
    }
    return keys;
}

const Setting<std::string>* find_annotation(const Table& annotations, std::string_view key) {
    // Most launches have none, and need not read the features' files.
    for (const std::string& spelling : annotations.empty() ? Words() : spellings(key)) {
        if (const auto found = annotations.find(spelling); found != annotations.end()) {
            return &found->second;
        }
    }
    return nullptr;
}

std::optional<std::string> annotation_of_variable(std::string_view name) {
    constexpr std::string_view prefix = "OCI_ANNOTATION_";
    if (!name.starts_with(prefix) || name == prefix) {
        return std::nullopt;
    }
    std::string key(name.substr(prefix.size()));
    for (size_t at = key.find("__"); at != std::string::npos; at = key.find("__", at)) {
        key.replace(at, 2, ".");
    }
    return key;
}

const std::vector<std::string>& known_annotations() {
    static const std::vector<std::string> keys = [] {
        std::vector<std::string> all{"com.pyxis.entrypoint_log", "com.sarus.perfmon",
                                     disposable_annotation,      remember_annotation,
                                     broadcast_annotation,       reuse_annotation};
        for (const Feature& feature : features()) {
            for (const std::string& option : feature.options) {
                const std::vector<std::string> each = spellings(feature.names[0] + "." + option);
                all.insert(all.end(), each.begin(), each.end());
            }
        }
        return all;
    }();
    return keys;
}

bool is_switched_off(const Environment& environment, std::string_view annotation) {
    const auto found = environment.annotations.find(annotation);
    return found != environment.annotations.end() && found->second.value == "false";
}

std::optional<Slip> annotation_slip(std::string_view key) {
    const std::vector<std::string>& known = known_annotations();
    if (has(known, key)) {
        return std::nullopt;
    }
    // Comparing is slow, and pointless unless the feature or the option is right.
    std::vector<std::string> related;
    const std::string_view option = key.substr(key.rfind('.') + 1);
    std::copy_if(known.begin(), known.end(), std::back_inserter(related), [&](const auto& each) {
        return each.size() <= key.size() + 2 && key.size() <= each.size() + 2 &&
               (feature_of(each) == feature_of(key) || each.ends_with(option) ||
                option.ends_with(each.substr(each.rfind('.') + 1)));
    });
    if (const auto meant = closest(key, related, 1)) {
        return Slip{*meant, feature_of(*meant) == feature_of(key)};
    }
    // In a short name, two edits lead to unrelated words, such as from "ssh" to "gsl".
    const auto meant = closest(key, related, 2);
    if (meant && (feature_of(*meant) == feature_of(key) || feature_of(*meant).size() > 6)) {
        return Slip{*meant};
    }
    return std::nullopt;
}

}  // namespace brolga::edf

#include "edf/site.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <set>
#include <variant>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "edf/layer.hpp"
#include "edf/limits.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

using List = std::vector<std::string>;

struct Key {
    std::string name;
    std::variant<bool*, int*, long*, std::chrono::seconds*, std::string*, List*> value;
    /// Throws if a string, or an entry of a list, will not do.
    void (*verify)(const std::string&) = nullptr;
};

void absolute(const std::string& path) {
    if (!path.starts_with('/') || path.find_first_of("$*") != std::string::npos) {
        throw Error(brief(path) + " must be an absolute path, without variables or wildcards");
    }
}

void absolute_or_empty(const std::string& path) {
    if (!path.empty()) {
        absolute(path);
    }
}

void layer_place(const std::string& place) {
    if (place != "memory") {
        absolute_or_empty(place);
    }
}

void path_with_variables(const std::string& path) {
    verify_path(path, "directory");
}

void program(const std::string& name) {
    if (name.empty() || (name.find('/') != std::string::npos && !name.starts_with('/'))) {
        throw Error(brief(name) + " must be a program's name or its absolute path");
    }
}

void argument(const std::string& word) {
    if (word.starts_with('-') && word.find(' ') < word.find('=')) {
        throw Error(brief(word) + " would reach Podman as one argument",
                    "give each word an entry of its own, or write --option=value");
    }
}

void one_of(const List& choices, const std::string& kind, const std::string& name) {
    if (std::find(choices.begin(), choices.end(), name) == choices.end()) {
        throw Error("unknown " + kind + " " + brief(name),
                    suggestion(name, choices, "use one of " + joined(choices, ", ")));
    }
}

void pull_policy(const std::string& name) {
    one_of({"missing", "newer", "always", "never"}, "pull policy", name);
}

void compressor(const std::string& name) {
    one_of({"lz4", "zstd", "gzip", "xz"}, "compressor", name);
}

void registry(const std::string& name) {
    if (name.empty() || name.find_first_of("#@ ") != std::string::npos ||
        name.find("://") != std::string::npos) {
        throw Error(brief(name) + " is not a registry",
                    "write it like \"registry.example.org:5000\" or \"ghcr.io/team\"");
    }
}

/// A new key goes here, in packaging/brolga.toml and in docs/reference/configuration.md.
std::vector<Key> keys_of(Site& site) {
    return {
        {"edf_dirs", &site.edf_dirs, absolute},
        {"podman.path", &site.podman.path, program},
        {"podman.runtime", &site.podman.runtime},
        {"podman.options", &site.podman.options, argument},
        {"podman.run_options", &site.podman.run_options, argument},
        {"podman.hooks_dirs", &site.podman.hooks_dirs, absolute},
        {"runtime.squashfuse", &site.runtime.squashfuse, program},
        {"runtime.writable_dir", &site.runtime.writable_dir, layer_place},
        {"runtime.slurm_commands", &site.runtime.slurm_commands},
        {"runtime.syslog_socket", &site.runtime.syslog_socket, absolute_or_empty},
        {"images.site_stores", &site.images.site_stores, absolute},
        {"images.project_stores", &site.images.project_stores, path_with_variables},
        {"images.user_stores", &site.images.user_stores, path_with_variables},
        {"images.compressor", &site.images.compressor, compressor},
        {"images.pull", &site.images.pull, pull_policy},
        {"images.import_at_submission", &site.images.import_at_submission},
        {"images.insecure_registries", &site.images.insecure_registries, registry},
        {"images.stripe_count", &site.images.stripe_count},
        {"images.stripe_size", &site.images.stripe_size},
        {"timeouts.start", &site.timeouts.start},
        {"timeouts.import", &site.timeouts.import},
        {"timeouts.registry", &site.timeouts.registry},
        {"timeouts.stop", &site.timeouts.stop},
        {"policy.locked_env", &site.policy.locked_env},
        {"policy.locked_annotations", &site.policy.locked_annotations},
        {"policy.locked_mounts", &site.policy.locked_mounts, absolute},
        {"policy.allowed_registries", &site.policy.allowed_registries, registry},
        {"policy.allow_image_files", &site.policy.allow_image_files},
        {"policy.allowed_mount_sources", &site.policy.allowed_mount_sources, absolute},
        {"policy.require_site_images", &site.policy.require_site_images},
        {"policy.require_verified_images", &site.policy.require_verified_images},
    };
}

struct Assign {
    const Key& key;
    const Node& node;
    Faults& faults;

    long number(long least, long most, std::string_view unit = {}) const {
        const auto value = parse_number<long>(node.text);
        if (!value || *value < least || *value > most) {
            throw Error(fmt::format("{} must be a whole number{} from {} to {}", quote(key.name),
                                    unit, least, most));
        }
        return *value;
    }

    void verify(const Setting<std::string>& text) const {
        if (key.verify != nullptr) {
            faults.attempt(text.origin, [&] { key.verify(text.value); });
        }
    }

    void operator()(bool* value) const { *value = node.as_boolean(); }
    // Lustre takes a stripe count of -1 for "all".
    void operator()(int* value) const { *value = static_cast<int>(number(-1, INT_MAX)); }
    void operator()(long* value) const { *value = number(0, LONG_MAX); }
    void operator()(std::chrono::seconds* value) const {
        constexpr long week = 7 * 24 * 3600;
        *value = std::chrono::seconds(number(1, week, " of seconds"));
    }
    void operator()(std::string* value) const {
        *value = node.as_text();
        verify({*value, node.origin});
    }
    void operator()(List* values) const {
        values->clear();
        for (const auto& entry : node.as_list()) {
            verify(entry);
            values->push_back(entry.value);
        }
    }
};

struct Show {
    std::string operator()(const bool* value) const { return *value ? "true" : "false"; }
    std::string operator()(const int* value) const { return std::to_string(*value); }
    std::string operator()(const long* value) const { return std::to_string(*value); }
    std::string operator()(const std::chrono::seconds* value) const {
        return std::to_string(value->count());
    }
    std::string operator()(const std::string* value) const { return quote(*value); }
    std::string operator()(const List* values) const {
        List quoted;
        std::transform(values->begin(), values->end(), std::back_inserter(quoted), quote);
        return "[" + joined(quoted, ", ") + "]";
    }
};

[[noreturn]] void refuse_key(const std::string& name, const Node& node,
                             const std::vector<Key>& keys) {
    List names{"defaults"};
    std::string elsewhere = "docs/reference/configuration.md lists the keys";
    for (const Key& key : keys) {
        const size_t dot = key.name.find('.');
        names.insert(names.end(), {key.name, key.name.substr(0, dot)});
        if (key.name.substr(dot + 1) == node.key) {
            elsewhere = dot == std::string::npos
                            ? "move it above the first [table]"
                            : fmt::format("move it below [{}]", key.name.substr(0, dot));
        }
    }
    if (closest(node.key, {"mounts", "devices", "env", "annotations"}, 0)) {
        elsewhere = fmt::format("did you mean \"defaults.{}\"?", node.key);
    }
    throw Error("unknown key " + brief(name), suggestion(name, names, elsewhere));
}

void read_table(const Node& table, const std::string& prefix, Site& site, Faults& faults) {
    const std::vector<Key> keys = keys_of(site);
    for (const Node& node : table.as_table()) {
        const std::string name = prefix + node.key;
        const auto is_it = [&](const Key& key) { return key.name == name; };
        const auto is_below = [&](const Key& key) { return key.name.starts_with(name + "."); };
        faults.attempt(node.origin, [&] {
            if (name == "defaults") {
                merge(site.defaults,
                      read_layer(node, {"entrypoint", "mounts", "devices", "env", "annotations"},
                                 faults));
            } else if (const auto key = std::find_if(keys.begin(), keys.end(), is_it);
                       key != keys.end()) {
                std::visit(Assign{*key, node, faults}, key->value);
            } else if (std::any_of(keys.begin(), keys.end(), is_below)) {
                read_table(node, name + ".", site, faults);
            } else {
                refuse_key(name, node, keys);
            }
        });
    }
}

/// Marks the defaults as the site's, and finds their faults now and not in some user's job.
void adopt_defaults(Layer& defaults, Faults& faults) {
    Context anyone{.directory = "/"};
    anyone.variables["HOME"] = "/home";
    const auto adopt = [&](Setting<std::string>& setting) {
        setting.origin.from_site = true;
        faults.attempt(setting.origin, [&] {
            for (const Piece& variable : variables_in(parse_template(setting.value))) {
                if (!variable.has_fallback()) {
                    anyone.variables[variable.text] = "/any";
                }
            }
        });
    };
    std::for_each(defaults.mounts.begin(), defaults.mounts.end(), adopt);
    for (const auto& [mount, origin] : defaults.mounts) {
        const std::string_view source = trim(std::string_view(mount).substr(0, mount.find(':')));
        if (!source.empty() && source.find_first_of("/$~") != 0 && source != "tmpfs" &&
            source != "umount") {
            faults.add(origin, fmt::format("the mount source {} is relative", brief(source)),
                       "write its full path, or start it with ${PWD} for the job's directory");
        }
    }
    std::for_each(defaults.devices.begin(), defaults.devices.end(), adopt);
    for (Table* table : {&defaults.env, &defaults.annotations}) {
        for (auto& entry : *table) {
            adopt(entry.second);
        }
    }
    build(defaults, anyone, faults);
}

List files_of(const std::string& directory) {
    const std::string fragments = directory + "/brolga.d";
    std::set<std::string> found;
    std::error_code failure;
    for (const auto& entry : std::filesystem::directory_iterator(fragments, failure)) {
        if (entry.path().extension() == ".toml" &&
            !entry.path().filename().string().starts_with('.')) {
            found.insert(entry.path());
        }
    }
    // Passing over what cannot be read would drop the policy in it.
    if (failure && failure.value() != ENOENT && failure.value() != ENOTDIR) {
        throw SystemError("cannot read the site's configuration in " + quote(fragments),
                          failure.value(), "an administrator must make it readable by all users");
    }
    List files{directory + "/brolga.toml"};
    files.insert(files.end(), found.begin(), found.end());
    return files;
}

}  // namespace

std::string default_site_directory(const Variables& variables) {
    return value_or(variables, "BROLGA_CONFIG_DIR", "/etc/brolga");
}

Site load_site(const std::string& directory) {
    Site site;
    site.directory = directory;
    Faults faults;
    for (const std::string& file : files_of(directory)) {
        faults.attempt({}, [&] {
            if (auto text = read_file_if_exists(file, limits::file_bytes)) {
                read_table(parse_document(std::move(*text), file, faults), {}, site, faults);
            }
        });
    }
    adopt_defaults(site.defaults, faults);
    faults.raise();
    return site;
}

std::map<std::string, std::string> site_settings(const Site& site) {
    Site copy = site;
    std::map<std::string, std::string> settings;
    for (const Key& key : keys_of(copy)) {
        settings[key.name] = std::visit(Show{}, key.value);
    }
    return settings;
}

}  // namespace brolga::edf

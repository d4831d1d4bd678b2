#include "edf/layer.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>

#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/limits.hpp"
#include "edf/pod_key.hpp"
#include "edf/setup.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

using Text = Setting<std::string>;

bool is_among(const std::vector<std::string>& keys, const std::string& key) {
    return std::find(keys.begin(), keys.end(), key) != keys.end();
}

/// TOML puts a key typed below a table's header into that table, which is rarely what was meant.
void refuse_misplaced(const Node& node, const std::string& table) {
    const std::string_view line = node.origin.text;
    if (is_among(edf_keys(), node.key) && line.starts_with(node.key) &&
        trim(line.substr(node.key.size())).starts_with('=')) {
        throw Error(fmt::format("\"{}\" stands below [{}], which makes it part of that table",
                                node.key, table),
                    fmt::format("move it above the first [table]; if it does belong in [{}], put "
                                "its name in quotes",
                                table));
    }
}

void read_variable(const Node& node, Table& env) {
    refuse_misplaced(node, "env");
    verify_variable_name(node.key);
    if (node.kind == Node::Kind::table) {
        throw Error(fmt::format("{} in [env] is a table, not a variable", brief(node.key)),
                    "annotations go below [annotations]; a variable's name that has a dot goes in "
                    "quotes");
    }
    env[node.key] = {node.as_text(), node.origin};
}

void read_annotation(const Node& node, const std::string& key, Table& annotations, Faults& faults) {
    refuse_misplaced(node, "annotations");
    if (node.kind == Node::Kind::table) {
        for (const Node& child : node.children) {
            faults.attempt(child.origin, [&] {
                read_annotation(child, key + "." + child.key, annotations, faults);
            });
        }
        return;
    }
    verify_annotation_key(key);
    if (annotations.size() >= limits::list_entries) {
        throw ErrorList(
            {located(node.origin, fmt::format("there are more annotations than the limit of {}",
                                              limits::list_entries))});
    }
    if (const auto slip = annotation_slip(key); slip && slip->certain) {
        throw Error("unknown annotation " + brief(key), "did you mean " + quote(slip->meant) + "?");
    }
    Text setting{node.as_text(), node.origin};
    for (const char* word : {"true", "false"}) {
        if (key.ends_with(".enabled") && strcasecmp(setting.value.c_str(), word) == 0) {
            setting.value = word;
        }
    }
    const Text* earlier = find_annotation(annotations, key);
    if (earlier != nullptr && earlier->value != setting.value) {
        throw Error(fmt::format("the annotation {} has another value on line {}", brief(key),
                                earlier->origin.line),
                    "remove one of the two");
    }
    annotations[key] = setting;
}

[[noreturn]] void refuse_key(const Node& node, const std::vector<std::string>& keys) {
    static const Variables other_names{
        {"base", "base_environment"}, {"environment", "env"}, {"variables", "env"},
        {"volumes", "mounts"},        {"binds", "mounts"},    {"working_dir", "workdir"},
        {"cwd", "workdir"},           {"container", "image"}, {"com", "annotations"}};
    std::string word = node.key;
    word.erase(0, word.starts_with("container-") || word.starts_with("container_") ? 10 : 0);
    const bool like_variable =
        word.find_first_of("abcdefghijklmnopqrstuvwxyz") == std::string::npos;
    throw Error("unknown key " + brief(node.key),
                node.key == "com"
                    ? "annotations go below a line that says [annotations]"
                    : suggestion(value_or(other_names, word, word), keys,
                                 like_variable ? "variables go below a line that says [env]"
                                               : "the keys are " + joined(keys, ", ")));
}

void read_key(const Node& node, Layer& layer, Faults& faults) {
    const std::string& key = node.key;
    if (key == "image" || key == "workdir") {
        (key == "image" ? layer.image : layer.workdir) = Text{node.as_text(), node.origin};
    } else if (key == "entrypoint" || key == "writable") {
        (key == "writable" ? layer.writable : layer.entrypoint) =
            Setting<bool>{node.as_boolean(), node.origin};
    } else if (key == "mounts" || key == "devices") {
        (key == "mounts" ? layer.mounts : layer.devices) = node.as_list();
    } else if (key == "setup") {
        layer.setup = {read_setup(node, faults)};
    } else if (key == "pod") {
        layer.annotations[pod_annotation] = {node.as_text(), node.origin};
    } else if (key == "base_environment") {
        layer.bases = node.as_list();
    } else {
        for (const Node& child : node.as_table()) {
            faults.attempt(child.origin, [&] {
                if (key == "env") {
                    read_variable(child, layer.env);
                } else {
                    read_annotation(child, child.key, layer.annotations, faults);
                }
            });
        }
    }
}

class Builder {
public:
    Builder(const Context& context, Faults& faults) : context_(context), faults_(faults) {}

    Environment build(const Layer& layer) {
        result_.entrypoint = layer.entrypoint.value_or(result_.entrypoint);
        result_.writable = layer.writable.value_or(result_.writable);
        add_scalar(layer.image, parse_image, result_.image);
        add_scalar(layer.workdir, parse_workdir, result_.workdir);
        add_list(layer.mounts, "mounts", &Builder::add_mount);
        add_list(layer.devices, "devices", &Builder::add_device);
        add_table(layer.env, Scope::host_and_image, result_.env);
        add_table(layer.annotations, Scope::host, result_.annotations);
        result_.setup = build_setup(layer.setup, context_, faults_);
        return std::move(result_);
    }

private:
    void add_scalar(const std::optional<Text>& typed,
                    std::string (*parse)(const std::string&, const Context&),
                    std::optional<Text>& into) {
        if (!typed) {
            return;
        }
        faults_.attempt(typed->origin, [&] {
            const std::string value = parse(typed->value, context_);
            if (!value.empty()) {
                into = {value, typed->origin};
            }
        });
    }

    void add_list(const std::vector<Text>& entries, std::string_view name,
                  void (Builder::*add)(const Text&)) {
        if (entries.size() > limits::list_entries) {
            faults_.add(
                entries[limits::list_entries].origin,
                fmt::format("there are more {} than the limit of {}", name, limits::list_entries));
            return;
        }
        for (const Text& entry : entries) {
            faults_.attempt(entry.origin, [&] { (this->*add)(entry); });
        }
    }

    void add_mount(const Text& entry) {
        if (auto mount = parse_mount(entry.value, context_)) {
            mount->origin = entry.origin;
            charge(entry.origin, mount->source.size() + mount->target.size());
            append_mount(result_.mounts, std::move(*mount));
        }
    }

    void add_device(const Text& entry) {
        const std::string device = substitute(trim(entry.value), context_.variables, Scope::host);
        const auto same = [&](const Text& other) { return other.value == device; };
        if ((device.empty() && starts_with_variable(entry.value)) ||
            std::any_of(result_.devices.begin(), result_.devices.end(), same)) {
            return;
        }
        verify_device(device);
        charge(entry.origin, device.size());
        result_.devices.push_back({device, entry.origin});
    }

    void add_table(const Table& typed, Scope scope, Table& into) {
        for (const auto& entry : typed) {
            const Origin& origin = entry.second.origin;
            faults_.attempt(origin, [&] {
                const std::string value = substitute(entry.second.value, context_.variables, scope);
                charge(origin, entry.first.size() + value.size());
                into[entry.first] = {value, origin};
            });
        }
    }

    void charge(const Origin& origin, size_t bytes) {
        used_ += bytes;
        if (used_ > limits::expanded_bytes) {
            faults_.add(origin,
                        fmt::format("the environment expands beyond the limit of {} KiB",
                                    limits::expanded_bytes / 1024),
                        "put long text in a file, and mount that");
            faults_.raise();
        }
    }

    const Context& context_;
    Faults& faults_;
    Environment result_;
    size_t used_ = 0;
};

}  // namespace

const std::vector<std::string>& edf_keys() {
    static const std::vector<std::string> keys{
        "base_environment", "image", "workdir",     "entrypoint", "writable", "mounts",
        "devices",          "env",   "annotations", "pod",        "setup"};
    return keys;
}

Layer read_layer(const Node& table, const std::vector<std::string>& keys, Faults& faults) {
    Layer layer;
    for (const Node& node : table.as_table()) {
        faults.attempt(node.origin, [&] {
            if (!is_among(keys, node.key)) {
                refuse_key(node, keys);
            }
            read_key(node, layer, faults);
        });
    }
    return layer;
}

void merge(Layer& lower, const Layer& upper) {
    lower.image = upper.image ? upper.image : lower.image;
    lower.workdir = upper.workdir ? upper.workdir : lower.workdir;
    lower.entrypoint = upper.entrypoint ? upper.entrypoint : lower.entrypoint;
    lower.writable = upper.writable ? upper.writable : lower.writable;
    lower.mounts.insert(lower.mounts.end(), upper.mounts.begin(), upper.mounts.end());
    lower.setup.insert(lower.setup.end(), upper.setup.begin(), upper.setup.end());
    lower.devices.insert(lower.devices.end(), upper.devices.begin(), upper.devices.end());
    for (const auto& [name, setting] : upper.env) {
        lower.env[name] = setting;
    }
    std::erase_if(lower.annotations, [&](const auto& entry) {
        return find_annotation(upper.annotations, entry.first) != nullptr;
    });
    lower.annotations.insert(upper.annotations.begin(), upper.annotations.end());
}

Environment build(const Layer& layer, const Context& context, Faults& faults) {
    return Builder(context, faults).build(layer);
}

void append_mount(std::vector<Mount>& mounts, Mount mount) {
    // It is no repeat if another mount has covered the first one since.
    const auto last = std::find_if(mounts.rbegin(), mounts.rend(),
                                   [&](const Mount& each) { return each.target == mount.target; });
    if (last == mounts.rend() || last->source != mount.source || last->flags != mount.flags) {
        mounts.push_back(std::move(mount));
    }
}

}  // namespace brolga::edf

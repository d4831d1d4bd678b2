#include "hooks/selection/selector.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "hooks/selection/host_parts.hpp"
#include "hooks/selection/site_hooks.hpp"

namespace brolga::hooks {

namespace {

/// What says that the job has a feature's devices.
std::optional<std::string> trigger(const Feature& feature, const Variables& variables,
                                   const Names& devices) {
    const Names no_devices{"", "void", "none", "NoDevFiles", "-1"};
    for (const std::string& name : feature.enabled_by) {
        if (!contains(no_devices, value_or(variables, name))) {
            return name + " is set";
        }
    }
    return has_cdi_device(feature, devices) ? std::optional("it has a CDI device") : std::nullopt;
}

/// Why this process can use none of a feature's GPUs; empty if it can. Opening one could take
/// seconds.
std::string device_fault(RootFs& host, const Feature& feature) {
    for (const Names* patterns : {&feature.recipe.devices, &feature.gpus}) {
        for (const std::string& pattern : *patterns) {
            if (host.glob(pattern).empty()) {
                return "there is no " + pattern;
            }
            if (usable_devices(host, {pattern}).empty()) {
                return fmt::format("cannot open {}: {}", pattern, std::strerror(errno));
            }
        }
    }
    return {};
}

Names known_annotations(const std::vector<const Feature*>& features) {
    Names known;
    for (const Feature* feature : features) {
        Names options{"enabled"};
        for (const auto& option : feature->options) {
            options.push_back(option.first);
        }
        for (const std::string& option : options) {
            const Names keys = feature->annotations_for(option);
            known.insert(known.end(), keys.begin(), keys.end());
        }
    }
    return known;
}

}  // namespace

std::vector<Choice> Selector::select(const Variables& variables, const Names& devices) {
    const std::vector<const Feature*> candidates = catalogue_.candidates(annotations_);
    for (const Feature* feature : candidates) {
        if (feature->switched(annotations_) != Switch::on) {
            continue;
        }
        if (const std::string why = lack(*feature); !why.empty()) {
            throw Error(
                fmt::format("{} is not available on {}: {}", feature->name, host_name(), why),
                fmt::format("use nodes that have it, or set the annotation {}.enabled = \"false\"; "
                            "\"brolga hooks\" lists what a node offers",
                            feature->name));
        }
        add({feature, "asked for"});
    }
    std::vector<const Feature*> wanted;
    for (const Feature* feature : candidates) {
        const std::optional<std::string> cause = trigger(*feature, variables, devices);
        const Switch state = feature->switched(annotations_);
        if (state == Switch::off || (state == Switch::unset && !cause)) {
            continue;
        }
        wanted.push_back(feature);
        if (const std::string why = lack(*feature); why.empty()) {
            add({feature, cause.value_or("this node has it"), false});
        } else if (state == Switch::automatic && has_hardware(*feature)) {
            warnings_.push_back(fmt::format("{} is left out: {}", feature->name, why));
        }
    }
    find_gpus(wanted, variables);
    return std::exchange(chosen_, {});
}

void Selector::find_gpus(const std::vector<const Feature*>& wanted, const Variables& variables) {
    bool found = false;
    for (Choice& choice : chosen_) {
        choice.has_gpus =
            !choice.feature->gpus.empty() && device_fault(host_, *choice.feature).empty();
        found = found || choice.has_gpus;
    }
    // A step inherits the job's other variables even if it has none of the job's GPUs.
    if (found || value_or(variables, "SLURM_GPUS_ON_NODE").empty()) {
        return;
    }
    // Other makers' GPUs need no feature. With no device at all, NVIDIA's module is not loaded.
    const bool has_others = !host_.glob("/dev/dri/renderD*").empty() ||
                            !host_.glob("/dev/accel/*").empty() || host_.resolve("/dev/dxg");
    for (const Feature* feature : wanted) {
        if (!feature->gpus.empty() &&
            (has_hardware(*feature) || (feature->action == "cuda" && !has_others))) {
            const std::string why = lack(*feature);
            throw Error(fmt::format("the step has GPUs on {}, but cannot use them: {}", host_name(),
                                    why.empty() ? device_fault(host_, *feature) : why),
                        fmt::format("tell the site's administrators; to run without them, set the "
                                    "annotation {}.enabled = \"false\"",
                                    feature->name));
        }
    }
}

bool Selector::has_hardware(const Feature& feature) {
    const auto [entry, is_new] = hardware_.try_emplace(feature.name);
    if (!is_new) {
        return entry->second;
    }
    if (!feature.recipe.devices.empty()) {
        return entry->second = !host_.glob(feature.recipe.devices[0]).empty() ||
                               (!feature.gpus.empty() && !host_.glob(feature.gpus[0]).empty());
    }
    for (const Names* names : {&feature.needs, &feature.needs_one_of}) {
        for (const std::string& name : *names) {
            const Feature& other = named(name, feature);
            entry->second = entry->second ||
                            (other.switched(annotations_) != Switch::off && has_hardware(other));
        }
    }
    return entry->second;
}

void Selector::add(const Choice& choice) {
    const Feature& feature = *choice.feature;
    for (Choice& each : chosen_) {
        if (each.feature == &feature) {
            each.needed = each.needed || choice.needed;
            each.demanded = each.demanded || choice.demanded;
            return;
        }
    }
    chosen_.push_back(choice);
    for (const Names* names : {&feature.needs, &feature.needs_one_of, &feature.wants}) {
        for (const std::string& name : *names) {
            const Feature& other = named(name, feature);
            if (obstacle(other).empty()) {
                const bool needed = names != &feature.wants;
                add({&other, (needed ? "needed by " : "wanted by ") + feature.name,
                     needed && choice.demanded, needed});
            }
        }
    }
}

const Feature& Selector::named(const std::string& name, const Feature& by) {
    const Feature* feature = catalogue_.find(name);
    if (feature == nullptr) {
        throw Error(fmt::format("{}.toml names the feature {}, which does not exist", by.name,
                                quote(name)));
    }
    return *feature;
}

std::string Selector::netstack(const Feature& feature) {
    return feature.netstack ? find_netstack(host_, catalogue_, annotations_) : "";
}

Names Selector::variants(const Feature& feature) {
    Names names;
    for (const auto& variant : feature.variants) {
        if (find_host_parts(host_, feature, variant.first, {netstack(feature)}, false)
                .lack.empty()) {
            names.push_back(variant.first);
        }
    }
    return names;
}

std::string Selector::own_lack(const Feature& feature) {
    const std::string program = value_or(feature.options, "program");
    if (!program.empty() && !find_host_program(program, {})) {
        return "the host has no program " + quote(program);
    }
    if (find_cdi(feature).usable || !variants(feature).empty()) {
        return {};
    }
    const std::string variant = feature.variants.empty() ? "" : feature.variants.begin()->first;
    return find_host_parts(host_, feature, variant, {netstack(feature)}, false).lack;
}

std::string Selector::obstacle(const Feature& feature) {
    return feature.switched(annotations_) != Switch::off ? lack(feature) : "it is switched off";
}

std::string Selector::lack(const Feature& feature) {
    // The empty first entry also ends a circle of features that need each other.
    const auto [entry, is_new] = lacks_.try_emplace(feature.name);
    if (!is_new) {
        return entry->second;
    }
    std::string why = own_lack(feature);
    for (const std::string& name : feature.needs) {
        if (const std::string other = obstacle(named(name, feature));
            why.empty() && !other.empty()) {
            why = fmt::format("it needs {} ({})", name, other);
        }
    }
    Names failures;
    for (const std::string& name : feature.needs_one_of) {
        if (const std::string other = obstacle(named(name, feature)); !other.empty()) {
            failures.push_back(fmt::format("{} ({})", name, other));
        }
    }
    if (why.empty() && !failures.empty() && failures.size() == feature.needs_one_of.size()) {
        why = "it needs " + joined(failures, " or ");
    }
    return entry->second = why;
}

Names usable_devices(RootFs& host, const Names& patterns) {
    Names usable;
    for (const std::string& pattern : patterns) {
        for (const std::string& path : host.glob(pattern)) {
            if (access(path.c_str(), R_OK | W_OK) == 0) {
                usable.push_back(path);
            }
        }
    }
    return usable;
}

Names devices_with_cdi(const std::vector<Choice>& choices, Names devices) {
    for (const Choice& choice : choices) {
        const CdiStatus cdi = find_cdi(*choice.feature);
        if (has_cdi_device(*choice.feature, devices) && cdi.is_broken) {
            throw Error(cdi.fault,
                        "an admin must generate the CDI file again; without the entry in "
                        "\"devices\", Brolga finds the driver itself");
        }
        if (!has_cdi_device(*choice.feature, devices) && cdi.usable) {
            devices.push_back(choice.feature->cdi);
        }
    }
    return devices;
}

void check_annotations(Catalogue& catalogue, const Annotations& annotations,
                       const Names& site_hooks_directories) {
    if (annotations.empty()) {
        return;
    }
    const Names known = known_annotations(catalogue.candidates(annotations));
    for (const auto& [key, value] : annotations) {
        const bool is_long = key.starts_with(long_prefix);
        const Names parts = split(key.substr(is_long ? long_prefix.size() : 0), '.');
        if (parts.size() != 2 || value == "false" || contains(known, key)) {
            continue;
        }
        const bool is_ours = parts[1] == "enabled" || catalogue.find(parts[0]) != nullptr;
        if (is_ours && !site_hook_knows(parts[0], site_hooks_directories)) {
            const auto meant = closest(key, known_annotations(catalogue.all()));
            throw Error(
                fmt::format("no hook on {} knows the annotation {}", host_name(), quote(key)),
                meant ? "did you mean " + quote(*meant) + "?"
                      : "\"brolga hooks\" lists the features");
        }
    }
}

}  // namespace brolga::hooks

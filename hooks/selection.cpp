#include "hooks/selection.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "hooks/offer.hpp"

namespace brolga::hooks {

namespace {

/// The first of a feature's variables that says that the job has its devices.
std::optional<std::string> trigger(const Feature& feature, const Variables& variables) {
    const Names no_devices{"", "void", "none", "NoDevFiles", "-1"};
    for (const std::string& name : feature.enabled_by) {
        if (!contains(no_devices, value_or(variables, name))) {
            return name;
        }
    }
    return std::nullopt;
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

bool site_hook_mentions(const std::string& word, const Names& directories) {
    Tree host("/");
    for (const std::string& directory : directories) {
        for (const std::string& path : host.glob(directory + "/*.json")) {
            if (host.read(path).value_or("").find(word) != std::string::npos) {
                return true;
            }
        }
    }
    return false;
}

}  // namespace

std::vector<Choice> Selector::select(const Variables& variables) {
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
    for (const Feature* feature : candidates) {
        const std::optional<std::string> variable = trigger(*feature, variables);
        const bool is_wanted = variable || feature->switched(annotations_) == Switch::automatic;
        if (is_wanted && obstacle(*feature).empty()) {
            add({feature, variable ? *variable + " is set" : "this node has it", false});
        }
    }
    return std::exchange(chosen_, {});
}

void Selector::add(const Choice& choice) {
    const Feature& feature = *choice.feature;
    if (std::any_of(chosen_.begin(), chosen_.end(),
                    [&](const Choice& each) { return each.feature == &feature; })) {
        return;
    }
    chosen_.push_back(choice);
    for (const Names* names : {&feature.needs, &feature.needs_one_of, &feature.wants}) {
        for (const std::string& name : *names) {
            const Feature& other = named(name, feature);
            if (obstacle(other).empty()) {
                const bool needed = names != &feature.wants;
                add({&other, (needed ? "needed by " : "wanted by ") + feature.name,
                     needed && choice.demanded});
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
        if (find_offer(host_, feature, variant.first, netstack(feature), false).lack.empty()) {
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
    if (find_cdi(host_, feature).usable || !variants(feature).empty()) {
        return {};
    }
    const std::string variant = feature.variants.empty() ? "" : feature.variants.begin()->first;
    return find_offer(host_, feature, variant, netstack(feature), false).lack;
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
        if (is_ours && !site_hook_mentions(parts[0], site_hooks_directories)) {
            const auto meant = closest(key, known_annotations(catalogue.all()));
            throw Error(
                fmt::format("no hook on {} knows the annotation {}", host_name(), quote(key)),
                meant ? "did you mean " + quote(*meant) + "?"
                      : "\"brolga hooks\" lists the features");
        }
    }
}

}  // namespace brolga::hooks

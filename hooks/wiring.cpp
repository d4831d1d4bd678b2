// Setting the hooks up for a container, before Podman runs them.

#include <filesystem>

#include "hooks/actions.hpp"
#include "hooks/handover.hpp"
#include "hooks/hooks.hpp"
#include "hooks/selection.hpp"

namespace brolga::hooks {

namespace {

using nlohmann::json;

std::string definition(const std::string& stage, const HookSettings& settings, const json& when) {
    const json text{{"version", "1.0.0"},
                    {"hook", hook_call(stage, settings)},
                    {"when", when},
                    {"stages", json::array({stage})}};
    return to_text(text, 2) + "\n";
}

Names with_cdi(Tree& host, const std::vector<Choice>& choices, Names devices) {
    for (const Choice& choice : choices) {
        const std::string& cdi = choice.feature->cdi;
        const std::string kind = cdi.substr(0, cdi.find('=') + 1);
        if (std::none_of(devices.begin(), devices.end(),
                         [&](const std::string& name) { return name.starts_with(kind); }) &&
            find_cdi(host, *choice.feature).usable) {
            devices.push_back(cdi);
        }
    }
    return devices;
}

}  // namespace

Names devices_with_cdi(Catalogue& catalogue, const Request& request) {
    Tree host("/");
    return with_cdi(host, Selector(catalogue, host, request.annotations).select(request.variables),
                    request.devices);
}

Wiring wire(const Launch& launch) {
    Wiring wiring;
    Catalogue catalogue = Catalogue::of_site(launch.site_directory);
    check_annotations(catalogue, launch.annotations, launch.site_hooks_directories);
    Tree host("/");
    std::vector<Choice> choices =
        Selector(catalogue, host, launch.annotations).select(launch.variables);
    if (choices.empty()) {
        return wiring;
    }
    for (const Choice& choice : choices) {
        wiring.features.push_back(choice.feature->name);
    }
    wiring.devices = with_cdi(host, choices, launch.devices);
    wiring.hooks_directory = launch.state_directory + "/hooks.d";
    wiring.log_file = log_file(launch.state_directory);
    std::filesystem::create_directories(wiring.hooks_directory);
    write_file(wiring.log_file, "");
    write_file(launch_file(launch.state_directory),
               to_text({{"user_variables", launch.user_variables}, {"devices", wiring.devices}}));

    // The standard definition has the same file name, so this one overrides it.
    const HookSettings settings{launch.site_directory, launch.state_directory};
    const json always{{"always", true}};
    write_file(wiring.hooks_directory + "/brolga.json", definition("precreate", settings, always));
    if (std::any_of(choices.begin(), choices.end(),
                    [](const Choice& choice) { return choice.feature->action == "mps"; })) {
        write_file(wiring.hooks_directory + "/brolga-stop.json",
                   definition("poststop", settings, always));
    }
    return wiring;
}

void read_ahead(const Launch& launch) noexcept try {
    Catalogue catalogue = Catalogue::of_site(launch.site_directory);
    Image image(launch.root, launch.variables);
    make_plan(catalogue, {.annotations = launch.annotations, .variables = launch.variables}, image);
} catch (const std::exception&) {
    return;
}

void renew_step_variables(const Launch& launch, Variables& added) {
    if (added.contains("PET_NNODES")) {
        const Variables any_step{{"SLURM_STEP_NODELIST", "node"}, {"SLURM_NTASKS", "2"}};
        for (const auto& [name, value] : pytorch_variables(any_step, ephemeral_ports())) {
            added.erase(name);
        }
    }
    Catalogue catalogue = Catalogue::of_site(launch.site_directory);
    Tree host("/");
    for (const Choice& choice :
         Selector(catalogue, host, launch.annotations).select(launch.variables)) {
        if (choice.feature->action != "pytorch") {
            continue;
        }
        for (const auto& [name, value] : pytorch_variables(launch.variables, ephemeral_ports())) {
            if (!launch.variables.contains(name) && !contains(launch.user_variables, name)) {
                added.emplace(name, value);
            }
        }
    }
}

std::string standard_definition(const std::string& site_directory) {
    const json switches{{R"(\.enabled$|^com\.pyxis\.)", "^(true|auto)$"}};
    return definition("precreate", {site_directory, ""}, {{"annotations", switches}});
}

}  // namespace brolga::hooks

// Setting the hooks up for a container, before Podman runs them.

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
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

Names with_cdi(const std::vector<Choice>& choices, Names devices) {
    for (const Choice& choice : choices) {
        const CdiOffer cdi = find_cdi(*choice.feature);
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

}  // namespace

Names devices_with_cdi(Catalogue& catalogue, const Request& request) {
    Tree host("/");
    return with_cdi(
        Selector(catalogue, host, request.annotations).select(request.variables, request.devices),
        request.devices);
}

Wiring wire(const Launch& launch) {
    Wiring wiring{.devices = launch.devices};
    Catalogue catalogue = Catalogue::of_site(launch.site_directory);
    check_annotations(catalogue, launch.annotations, launch.site_hooks_directories);
    Tree host("/");
    Selector selector(catalogue, host, launch.annotations);
    const std::vector<Choice> choices = selector.select(launch.variables, launch.devices);
    if (choices.empty()) {
        // Otherwise the hook gives these.
        std::for_each(selector.warnings().begin(), selector.warnings().end(), log::warn);
        return wiring;
    }
    for (const Choice& choice : choices) {
        wiring.features.push_back(choice.feature->name);
    }
    if (launch.use_cdi) {
        wiring.devices = with_cdi(choices, launch.devices);
    }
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

bool image_has_library(const Launch& launch, const Names& stems) {
    Image image(launch.root, launch.variables);
    return std::any_of(stems.begin(), stems.end(),
                       [&](const std::string& stem) { return !image.copies(stem).empty(); });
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
         Selector(catalogue, host, launch.annotations).select(launch.variables, launch.devices)) {
        if (choice.feature->action == "mps" && added.contains(mps_gpus_variable) &&
            gpus_for_mps(host, catalogue, launch.variables) != added[mps_gpus_variable]) {
            throw Error(
                "the container's MPS daemon serves all of the job's GPUs, and Slurm confines this "
                "step to some of them",
                "give the step all of them, or a container of its own");
        }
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

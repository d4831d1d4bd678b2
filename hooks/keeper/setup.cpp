#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "hooks/actions/actions.hpp"
#include "hooks/keeper/setup.hpp"
#include "hooks/oci/handover.hpp"
#include "hooks/selection/selector.hpp"

namespace brolga::hooks {

PodmanSetup set_up_hooks(const PlannedContainer& planned) {
    PodmanSetup setup{.devices = planned.devices};
    Catalogue catalogue = Catalogue::of_site(planned.site_directory);
    check_annotations(catalogue, planned.annotations, planned.site_hooks_directories);
    RootFs host("/");
    Selector selector(catalogue, host, planned.annotations);
    const std::vector<Choice> choices = selector.select(planned.variables, planned.devices);
    if (choices.empty()) {
        // Otherwise the hook gives these.
        std::for_each(selector.warnings().begin(), selector.warnings().end(), log::warn);
        return setup;
    }
    for (const Choice& choice : choices) {
        setup.features.push_back(choice.feature->name);
    }
    if (planned.use_cdi) {
        setup.devices = devices_with_cdi(choices, planned.devices);
    }
    setup.hooks_directory = planned.state_directory + "/hooks.d";
    setup.log_file = log_file(planned.state_directory);
    std::filesystem::create_directories(setup.hooks_directory);
    write_file(setup.log_file, "");
    write_file(planned_file(planned.state_directory),
               to_text({{"user_variables", planned.user_variables}, {"devices", setup.devices}}));

    // The standard definition has the same file name, so this one overrides it.
    const HookSettings settings{planned.site_directory, planned.state_directory};
    const nlohmann::json always{{"always", true}};
    write_file(setup.hooks_directory + "/brolga.json",
               hook_definition("precreate", settings, always));
    if (std::any_of(choices.begin(), choices.end(),
                    [](const Choice& choice) { return choice.feature->action == "mps"; })) {
        write_file(setup.hooks_directory + "/brolga-stop.json",
                   hook_definition("poststop", settings, always));
    }
    return setup;
}

bool image_has_library(const PlannedContainer& planned, const Names& stems) {
    ImageLibraries image(planned.root, planned.variables);
    return std::any_of(stems.begin(), stems.end(),
                       [&](const std::string& stem) { return !image.copies(stem).empty(); });
}

void renew_step_variables(const PlannedContainer& planned, Variables& added) {
    if (added.contains("PET_NNODES")) {
        const Variables any_step{{"SLURM_STEP_NODELIST", "node"}, {"SLURM_NTASKS", "2"}};
        for (const auto& [name, value] : pytorch_variables(any_step, ephemeral_ports())) {
            added.erase(name);
        }
    }
    Catalogue catalogue = Catalogue::of_site(planned.site_directory);
    RootFs host("/");
    for (const Choice& choice : Selector(catalogue, host, planned.annotations)
                                    .select(planned.variables, planned.devices)) {
        if (choice.feature->action == "mps" && added.contains(mps_gpus_variable) &&
            gpus_for_mps(host, catalogue, planned.variables) != added[mps_gpus_variable]) {
            throw Error(
                "the container's MPS daemon serves all of the job's GPUs, and Slurm confines this "
                "step to some of them",
                "give the step all of them, or a container of its own");
        }
        if (choice.feature->action != "pytorch") {
            continue;
        }
        for (const auto& [name, value] : pytorch_variables(planned.variables, ephemeral_ports())) {
            if (!planned.variables.contains(name) && !contains(planned.user_variables, name)) {
                added.emplace(name, value);
            }
        }
    }
}

}  // namespace brolga::hooks

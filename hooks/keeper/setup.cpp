#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "hooks/actions/actions.hpp"
#include "hooks/keeper/setup.hpp"
#include "hooks/oci/handover.hpp"
#include "hooks/oci/hook_log.hpp"
#include "hooks/selection/selector.hpp"

namespace brolga::hooks {

namespace {

bool has_action(const std::vector<Choice>& choices, std::string_view action) {
    return std::any_of(choices.begin(), choices.end(),
                       [&](const Choice& choice) { return choice.feature->action == action; });
}

}  // namespace

void StepDefaults::add_to(Variables& variables) const {
    for (const auto& [name, value] :
         for_pytorch ? pytorch_variables(variables, ephemeral_ports()) : Variables()) {
        if (!contains(user_variables, name)) {
            variables.emplace(name, value);
        }
    }
}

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
    setup.step_defaults = {has_action(choices, "pytorch"), planned.user_variables};
    std::filesystem::create_directories(setup.hooks_directory);
    clear_hook_log(planned.state_directory);
    write_file(planned_file(planned.state_directory),
               to_text({{"user_variables", planned.user_variables},
                        {"devices", setup.devices},
                        {"host_home", planned.host_home}}));

    // The standard definition has the same file name, so this one overrides it.
    const HookSettings settings{planned.site_directory, planned.state_directory};
    const nlohmann::json always{{"always", true}};
    write_file(setup.hooks_directory + "/brolga.json",
               hook_definition("precreate", settings, always));
    if (has_action(choices, "mps")) {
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

StepDefaults admit_later_step(const PlannedContainer& planned, const Variables& added) {
    Catalogue catalogue = Catalogue::of_site(planned.site_directory);
    RootFs host("/");
    const std::vector<Choice> choices =
        Selector(catalogue, host, planned.annotations).select(planned.variables, planned.devices);
    if (const auto served = added.find(mps_gpus_variable);
        has_action(choices, "mps") && served != added.end() &&
        gpus_for_mps(host, catalogue, planned.variables) != served->second) {
        throw Error(
            "the container's MPS daemon serves all of the job's GPUs, and Slurm confines this "
            "step to some of them",
            "give the step all of them, or a container of its own");
    }
    return {has_action(choices, "pytorch"), planned.user_variables};
}

}  // namespace brolga::hooks

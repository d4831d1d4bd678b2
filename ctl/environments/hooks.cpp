#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/json.hpp"
#include "ctl/table.hpp"
#include "hooks/oci/stages.hpp"
#include "hooks/selection/selector.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/common/mounts.hpp"
#include "runtime/keeper/container/plan.hpp"
#include "runtime/keeper/container/variables.hpp"
#include "runtime/keeper/mounts/binding.hpp"
#include "runtime/keeper/process/namespaces.hpp"

namespace brolga::ctl {

namespace {

using Rows = std::vector<std::vector<std::string>>;

struct {
    std::string action;
    std::string edf;
    bool json = false;
} options;

void list_features(const edf::Site& site) {
    hooks::Catalogue catalogue = hooks::Catalogue::of_site(site.directory);
    hooks::RootFs host("/");
    const hooks::Annotations none;
    hooks::Selector selector(catalogue, host, none);
    Json list = Json::array();
    Rows rows{{"FEATURE", "HERE", "WHAT IT GIVES"}};
    for (const hooks::Feature* feature : catalogue.all()) {
        const std::string lack = selector.lack(*feature);
        const hooks::Names variants = selector.variants(*feature);
        list.push_back({{"name", feature->name},
                        {"summary", feature->summary},
                        {"annotations", feature->annotations_for("enabled")},
                        {"available", lack.empty()},
                        {"reason", lack.empty() ? Json() : Json(lack)},
                        {"variants", variants}});
        rows.push_back({feature->name, lack.empty() ? "yes" : "no", feature->summary});
        if (!lack.empty() || !variants.empty()) {
            rows.push_back({"", "", "  " + (lack.empty() ? joined(variants, ", ") : lack)});
        }
    }
    options.json ? print_json(list) : print_table(rows);
}

std::string verdict_word(hooks::Verdict::Kind kind) {
    const std::vector<std::string> words{"injected", "hidden", "kept", "skipped"};
    return words.at(static_cast<size_t>(kind));
}

Json to_json(const hooks::ContainerEdits& plan) {
    Json out{{"features", Json::array()}, {"libraries", Json::array()},
             {"mounts", Json::array()},   {"devices", plan.devices},
             {"env", plan.variables},     {"warnings", plan.warnings}};
    for (const hooks::ContainerEdits::Enabled& step : plan.features) {
        out["features"].push_back(
            {{"name", step.feature->name}, {"variant", step.variant}, {"reason", step.reason}});
    }
    for (const hooks::Verdict& verdict : plan.verdicts) {
        out["libraries"].push_back({{"names", verdict.names},
                                    {"feature", verdict.feature},
                                    {"verdict", verdict_word(verdict.kind)},
                                    {"path", verdict.path},
                                    {"covers", verdict.covers},
                                    {"why", verdict.why}});
    }
    for (const hooks::Bind& bind : plan.mounts) {
        out["mounts"].push_back({{"source", bind.source}, {"target", bind.target}});
    }
    return out;
}

void print_plan(const hooks::ContainerEdits& plan) {
    if (plan.features.empty()) {
        fmt::print("No feature is on, so no hook runs.\n");
    }
    for (const hooks::ContainerEdits::Enabled& step : plan.features) {
        fmt::print("{}{}: {}\n", step.feature->name,
                   step.variant.empty() ? "" : " (" + step.variant + ")", step.reason);
        for (const hooks::Verdict& verdict : plan.verdicts) {
            if (verdict.feature != step.feature->name) {
                continue;
            }
            fmt::print("  {:<9}{}: {} ({})\n", verdict_word(verdict.kind),
                       joined(verdict.names, ", "), verdict.path, verdict.why);
            for (const std::string& copy : verdict.covers) {
                fmt::print("             covers {}\n", copy);
            }
        }
    }
    for (const hooks::Bind& bind : plan.mounts) {
        fmt::print("mount  {} on {}\n", bind.source, bind.target);
    }
    for (const std::string& device : plan.devices) {
        fmt::print("device {}\n", device);
    }
    for (const auto& [name, value] : plan.variables) {
        fmt::print("{}\n", value.empty() ? "unset  " + name
                                         : fmt::format("set    {}={}", name, quote(value)));
    }
    for (const std::string& warning : plan.warnings) {
        log::warn(warning);
    }
}

void explain(const edf::Context& context, const edf::Site& site) {
    const runtime::Request asked{.environment = edf::load(options.edf, context, site)};
    const join::Step step = runtime::local_step(asked);
    const runtime::Plan plan = runtime::make_plan(asked, step, site);
    const edf::Environment& environment = plan.environment;
    if (!environment.image) {
        throw Error(quote(options.edf) + " has no image, so no hook runs for it");
    }
    const hooks::PlannedContainer planned = runtime::describe_for_hooks(
        environment, site, runtime::starting_variables(environment, step.variables, plan.image()));
    hooks::ContainerConfig container{.annotations = planned.annotations,
                                     .variables = planned.variables,
                                     .user_variables = planned.user_variables,
                                     .devices = planned.devices,
                                     .state_directory = "STATE"};
    for (const edf::Mount& mount : runtime::effective_mounts(environment.mounts)) {
        container.mounts.push_back({mount.source, mount.target});
    }
    hooks::Catalogue catalogue = hooks::Catalogue::of_site(site.directory);
    hooks::check_annotations(catalogue, container.annotations, site.podman.hooks_dirs);
    hooks::RootFs nodes_root("/");
    container.devices =
        hooks::devices_with_cdi(hooks::Selector(catalogue, nodes_root, container.annotations)
                                    .select(container.variables, container.devices),
                                container.devices);

    runtime::isolate();
    runtime::Filesystems filesystems(site);
    const std::string root = runtime::make_private_directory() + "/image";
    filesystems.mount_image(plan.image(), root);
    hooks::ImageLibraries image(root, container.variables);
    hooks::RootFs host("/");
    const hooks::ContainerEdits edits = hooks::plan_edits(catalogue, container, host, image);
    options.json ? print_json(to_json(edits)) : print_plan(edits);
}

int run_hooks() {
    if ((options.action == "explain") == options.edf.empty()) {
        throw UsageError(R"("explain" takes an EDF, and nothing else does)",
                         "see \"brolga hooks --help\"");
    }
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    if (options.action == "explain") {
        explain(context, site);
    } else if (options.action == "definition") {
        fmt::print("{}", hooks::standard_definition(std::filesystem::absolute(site.directory)));
    } else {
        list_features(site);
    }
    return 0;
}

const Registration registration({
    .name = "hooks",
    .group = "Environments",
    .summary = "List what this node can inject, or explain what it would inject for an EDF",
    .examples = {"brolga hooks", "srun brolga hooks explain train.toml",
                 "brolga hooks definition > /usr/share/containers/oci/hooks.d/brolga.json"},
    .arguments = {{"ACTION",
                   &options.action,
                   "The features, an EDF's plan, or the hook's definition for plain Podman",
                   "",
                   false,
                   {"list", "explain", "definition"}},
                  {"EDF", &options.edf, "A path, or a name on EDF_PATH"},
                  {"--json", &options.json, "Print JSON"}},
    .run = run_hooks,
});

}  // namespace
}  // namespace brolga::ctl

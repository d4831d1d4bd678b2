#include <fmt/core.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/environments/run_here.hpp"
#include "ctl/sarusctl/image_command.hpp"
#include "ctl/stores.hpp"
#include "edf/edf.hpp"
#include "join/save_target.hpp"
#include "parallax/store/given_names.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/results/save.hpp"
#include "runtime/results/to_store.hpp"

namespace brolga::ctl {
namespace {

struct {
    std::string edf;
    std::string image;
    std::vector<std::string> mounts;
    std::vector<std::string> variables;
    std::string workdir;
    std::string pull;
    std::string save;
    bool remap_root = false;
    bool verbose = false;
    std::vector<std::string> command;
} given;

runtime::Request load(const edf::Context& context, const edf::Site& site) {
    if (given.edf.empty() && given.image.empty()) {
        throw UsageError("name an EDF, or an image with --image", "see \"brolga run --help\"");
    }
    try {
        return given.edf.empty() ? runtime::Request()
                                 : runtime::request_for(pod::load(given.edf, context, site));
    } catch (const Error&) {
        if (!given.image.empty() && given.edf.find('.') == std::string::npos) {
            log::warn(quote(given.edf) + " is taken for an EDF; a command goes after \"--\"");
        }
        throw;
    }
}

void apply_options(runtime::Request& request, const edf::Context& context) {
    edf::Environment& environment = request.environment;
    if (!given.image.empty()) {
        edf::set_image(environment, given.image, context, {"--image"});
    }
    for (const std::string& mount : given.mounts) {
        edf::add_mount(environment, mount, context, {"--mount"});
    }
    for (const std::string& entry : given.variables) {
        const std::string name = entry.substr(0, entry.find('='));
        edf::set_variable(
            environment, name,
            name == entry ? value_or(context.variables, name) : entry.substr(name.size() + 1),
            {"--env"});
    }
    if (!given.workdir.empty()) {
        edf::set_workdir(environment, given.workdir, {"--workdir"});
    }
    request.remap_root = request.remap_root || given.remap_root;
    if (!given.pull.empty()) {
        runtime::set_pull_policy(request, given.pull);
    }
}

bool saves_to_file() {
    return given.save.ends_with(".sqsh") || given.save.ends_with(".squashfs");
}

/// Before the user has put any work into the container.
void check_save(const runtime::Request& request) {
    if (!request.environment.image) {
        throw UsageError("--save needs an image", "add --image, or name one in the EDF");
    }
    if (saves_to_file()) {
        const std::filesystem::path path = std::filesystem::absolute(given.save);
        if (access(path.parent_path().c_str(), W_OK) != 0) {
            throw SystemError("--save: cannot write to " + quote(path.parent_path().string()));
        }
        join::image_to_replace(path);
        return;
    }
    parallax::checked_given_name(given.save);
    const parallax::Options options = store_options({});
    if (options.import_store.empty()) {
        throw Error("--save needs a store", "set EDF_IMAGESTORE, or name a file ending in .sqsh");
    }
    parallax::Store::create(options.import_store, options);
}

bool is_taken(const std::string& name, const parallax::Options& options) {
    const parallax::Store store = parallax::Store::create(options.import_store, options);
    return store.name(parallax::checked_given_name(name)).has_value();
}

void save(const runtime::Container& container, const join::Step& step, bool succeeded) {
    const auto to_file = [&](const std::string& path) {
        return runtime::Save(container, step, std::filesystem::absolute(path), random_token());
    };
    if (saves_to_file()) {
        return to_file(given.save).finish(succeeded);
    }
    try {
        const parallax::Options options = store_options({});
        std::string name = given.save;
        // A shell ends with the status of its last command, so a failure's work is kept too.
        if (!succeeded && is_taken(name, options)) {
            name += "-failed";
            log::warn(fmt::format("the command failed, so {} stays as it is", given.save));
        }
        const auto saved = runtime::store_changes(
            container, {.origin = "save:brolga run", .names = {name}}, options, step.variables);
        log::info(fmt::format("saved as {} ({})", name, saved.image.digest));
    } catch (const Error& error) {
        throw Error(fmt::format("the container was not saved: {}", error.what()),
                    to_file("brolga-run.sqsh").keep_changes());
    }
}

int run_environment() {
    if (!given.command.empty() && given.command[0].starts_with('-')) {
        throw UsageError("unknown option " + quote(given.command[0]), "see \"brolga run --help\"");
    }
    log::set_verbose(given.verbose || log::verbose());
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    runtime::Request request = load(context, site);
    apply_options(request, context);
    if (given.command.empty() && given.save.empty()) {
        given.command = take_image_command(request, site, context.variables);
    }
    join::Step step = checked_step(request, context, site);
    step.arguments = given.command;
    if (!given.save.empty()) {
        check_save(request);
        step.variables[join::save_variable] = given.save;
        step.step = getpid();
    }

    if (!given.edf.empty()) {
        // The history shows this name.
        request.job_options = {"environment=" + given.edf};
    }
    runtime::ForegroundContainer running(
        {.step = step, .request = request, .command = given.command});
    const int status = running.run(given.command);
    if (!given.save.empty()) {
        save(running.container(), step, status == 0);
    }
    return finish(running, status);
}

const Registration registration({
    .name = "run",
    .group = "Environments",
    .summary = "Run a command or a shell in an environment, here and without Slurm",
    .examples = {"brolga run train.toml", "brolga run train.toml -- python -c 'import torch'",
                 "brolga run --image ubuntu:24.04 --remap-root --save my-ubuntu"},
    .arguments = {{"EDF", &given.edf, "A path, a name on EDF_PATH, or a pod's manifest"},
                  {"--image", &given.image, "The image, with no EDF or in place of the EDF's",
                   "IMAGE"},
                  {"--mount", &given.mounts, "Add a mount, written as in an EDF", "SPEC"},
                  {"--env", &given.variables, "Set a variable; NAME alone keeps your own value",
                   "NAME=VALUE"},
                  {"--workdir", &given.workdir, "Where the command starts", "DIR"},
                  {"--save", &given.save,
                   "Keep the changes as a stored image, or as a file if NAME ends in .sqsh",
                   "NAME"},
                  {"--pull",
                   &given.pull,
                   "When to ask the registry",
                   "POLICY",
                   false,
                   {"missing", "newer", "always", "never"}},
                  {"--remap-root", &given.remap_root, "Appear as root in the container"},
                  {"-v,--verbose", &given.verbose, "Show Podman's command line and phase timings"}},
    .rest = &given.command,
    .run = run_environment,
});

}  // namespace
}  // namespace brolga::ctl

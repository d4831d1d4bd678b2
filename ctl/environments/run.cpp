#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "edf/edf.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/common/pod_logs.hpp"

namespace brolga::ctl {
namespace {

std::string name;
std::string pull;
bool remap_root = false;
bool verbose = false;
std::vector<std::string> command;

int run_environment() {
    if (!command.empty() && command[0].starts_with('-')) {
        throw UsageError("unknown option " + quote(command[0]), "see \"brolga run --help\"");
    }
    log::set_verbose(verbose || log::verbose());
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    runtime::Request request = runtime::request_for(pod::load(name, context, site));
    request.remap_root = request.remap_root || remap_root;
    if (!pull.empty()) {
        runtime::set_pull_policy(request, pull);
    }
    const auto check = [&](const edf::Environment& environment) {
        edf::check(edf::apply_site(environment, site, context), site, edf::Place::here);
    };
    check(request.environment);
    if (request.pod) {
        request.pod->log_directory = runtime::pod_log_directory(context.variables);
        for (const pod::Member& member : request.pod->members) {
            check(member.environment);
        }
    }
    join::Step step = runtime::local_step(request);
    step.arguments = command;
    return runtime::run_in_container(step, command);
}

const Registration registration({
    .name = "run",
    .group = "Environments",
    .summary = "Run a command or a shell in an environment, here and without Slurm",
    .examples = {"brolga run train.toml", "brolga run train.toml -- python -c 'import torch'"},
    .arguments = {{"EDF", &name, "A path, a name on EDF_PATH, or a pod's manifest", "", true},
                  {"--pull",
                   &pull,
                   "When to ask the registry",
                   "POLICY",
                   false,
                   {"missing", "newer", "always", "never"}},
                  {"--remap-root", &remap_root, "Appear as root in the container"},
                  {"-v,--verbose", &verbose, "Show Podman's command line and phase timings"}},
    .rest = &command,
    .run = run_environment,
});

}  // namespace
}  // namespace brolga::ctl

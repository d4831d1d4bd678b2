#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "runtime/plan.hpp"
#include "runtime/submission.hpp"
#include "runtime/supervisor.hpp"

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
    const runtime::Request request{
        .environment = edf::load(name, context, site), .pull = pull, .remap_root = remap_root};
    edf::check(edf::apply_site(request.environment, site, context), site, edf::Place::here);
    return runtime::run_in_container(runtime::local_step(request), command);
}

const Registration registration({
    .name = "run",
    .group = "Environments",
    .summary = "Run a command or a shell in an environment, here and without Slurm",
    .examples = {"brolga run train.toml", "brolga run train.toml -- python -c 'import torch'"},
    .arguments = {{"EDF", &name, "A path, or a name on EDF_PATH", "", true},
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

#include "runtime/builder/build.hpp"

#include <fmt/core.h>

#include "ctl/stores.hpp"
#include "parallax/store/given_names.hpp"

namespace brolga::ctl {

namespace {

struct {
    runtime::Build build;
    std::vector<std::string> variables;
    std::string target;
    bool no_cache = false;
    std::string platform;
    std::string pull;
    std::string store;
    std::string share;
    std::vector<std::string> for_podman;
} given;

/// Bases are sought in the result's store first, and then as a job would seek them. A missing one
/// goes to the user's own store, as it may be private and only a stage's.
parallax::Options base_options(const parallax::Options& result) {
    parallax::Options options = store_options({});
    if (!given.store.empty()) {
        std::erase(options.stores, result.import_store);
        options.stores.insert(options.stores.begin(), result.import_store);
        options.store_kinds = result.store_kinds;
    }
    if (options.import_store.empty()) {
        options.import_store = result.import_store;
    }
    if (!given.pull.empty()) {
        options.pull = parallax::parse_pull_policy(given.pull);
    }
    return options;
}

int run() {
    runtime::Build build = given.build;
    build.result = store_options(given.store, given.share);
    build.result.platform = given.platform;
    build.bases = base_options(build.result);
    build.context = build.context.empty() ? "." : build.context;
    const auto pass = [&](const char* option, const std::string& value) {
        if (!value.empty()) {
            build.arguments.push_back(option + value);
        }
    };
    pass("--target=", given.target);
    pass("--no-cache=", given.no_cache ? "true" : "");
    for (const std::string& variable : given.variables) {
        pass("--build-arg=", variable);
    }
    build.arguments.insert(build.arguments.end(), given.for_podman.begin(), given.for_podman.end());
    const auto digest = runtime::build_image(
        build, edf::load_site(edf::default_site_directory(build.result.variables)));
    if (!digest) {
        return 1;
    }
    for (const std::string& name : build.names) {
        fmt::print("{} {}\n", parallax::checked_given_name(name), *digest);
    }
    return 0;
}

const Registration registration({
    .name = "build",
    .group = images_group,
    .summary = "Build an image from a Containerfile with Podman, and put it in a store",
    .examples = {"brolga build -t app .",
                 "brolga build -t team/app:2.1 -f gpu.Containerfile --build-arg CUDA=12.4 src",
                 "brolga build -t app . -- --secret=id=token,src=token.txt"},
    .arguments =
        {{"CONTEXT", &given.build.context, "The directory to build from (default: this one)"},
         {"-t,--tag", &given.build.names, "The name that jobs use; may be repeated", "NAME", true},
         {"-f,--file", &given.build.file, "The Containerfile (default: the one in CONTEXT)",
          "FILE"},
         {"--build-arg", &given.variables, "Set an ARG; may be repeated", "NAME=VALUE"},
         {"--target", &given.target, "Stop at this stage", "STAGE"},
         {"--no-cache", &given.no_cache, "Run every step afresh"},
         {.names = "--pull",
          .value = &given.pull,
          .help = "When to ask the registry about a base",
          .value_name = "POLICY",
          .choices = {"missing", "newer", "always", "never"}},
         platform_argument(&given.platform),
         store_argument(&given.store, "your own"),
         share_argument(&given.share),
         {"--storage", &given.build.storage,
          "Work below this node-local directory (default: $TMPDIR or /var/tmp)", "DIR"},
         {"--clean", &given.build.clean, "Delete the cached layers on this node afterwards"}},
    .rest = &given.for_podman,
    .run = [] { return interruptibly(run); },
});

}  // namespace
}  // namespace brolga::ctl

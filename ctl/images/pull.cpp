#include "parallax/pull/pull.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/sarusctl/migrate.hpp"
#include "ctl/sarusctl/stored_images.hpp"
#include "ctl/stores.hpp"
#include "parallax/pull/copy.hpp"

namespace brolga::ctl {

namespace {

using Kind = parallax::SourceName::Kind;

struct {
    std::vector<std::string> sources;
    std::string store;
    std::string share;
    std::vector<std::string> platforms;
    std::string name;
    std::string policy = "always";
    bool force = false;
} given;

/// Says so if jobs will not simply get what was pulled: an earlier store may have the name, or the
/// name may be tied to one digest.
void explain_name(const std::string& name, bool just_given, const parallax::Pulled& pulled,
                  const parallax::Options& options) {
    const parallax::SourceName source = parallax::parse_source(name);
    const auto first = parallax::Search(options).by_name(source);
    if (first && first->record.given && !just_given && source.reference.digest.empty() &&
        first->record.origin != first->record.digest) {
        log::info(
            fmt::format("{0} is a given name, so it stays at one digest; to move it: brolga pull "
                        "--name {0} {1}",
                        first->record.name, first->record.origin));
    }
    if (first && first->image && first->record.digest != pulled.digest) {
        log::warn(
            fmt::format("jobs will find another {} first, in {}; to run this one, write "
                        "image = \"{}\"",
                        quote(name), quote(first->image->store.directory()), pulled.digest));
    }
}

void pull_one(const std::string& text, const std::string& usual_name,
              const parallax::Options& options) {
    const parallax::SourceName source = parallax::parse_source(text);
    const parallax::PullMode mode{
        .repair = given.force,
        .ignore_given =
            !given.name.empty() && parallax::checked_given_name(given.name) == source.str()};
    const auto copied = parallax::copy_from_other_store(text, options, mode);
    const parallax::Pulled pulled = copied ? *copied : parallax::pull(text, options, mode);
    // What was built as "app" should run as "app".
    const bool keeps_its_name = source.kind == Kind::podman &&
                                source.location.find('@') == std::string::npos &&
                                !source.location.starts_with("sha256:");
    std::string name = given.name.empty() ? usual_name : given.name;
    name = name.empty() && keeps_its_name ? source.location : name;
    name = name.empty() && copied && !copied->name.starts_with("sha256:") ? copied->name : name;
    if (!name.empty()) {
        name = parallax::give_name(parallax::Store::create(options.import_store, options), name,
                                   pulled.digest, pulled.origin, options);
    } else if (source.kind == Kind::file) {
        log::info("a path always runs in place; to run this copy, give it a name with --name");
    }
    if (!name.empty() || source.kind == Kind::registry) {
        explain_name(name.empty() ? text : name, !name.empty(), pulled, options);
    }
    if (!pulled.imported) {
        log::info(fmt::format("{} is already in {}", pulled.name, pulled.image.store.directory()));
    }
    fmt::print("{} {}\n", name.empty() ? pulled.name : name, pulled.digest);
}

int run(bool migrating) {
    if (!given.name.empty()) {
        if (given.sources.size() > 1) {
            throw UsageError("--name needs a single source");
        }
        parallax::checked_given_name(given.name);
    }
    parallax::Options options = store_options(given.store, given.share);
    options.pull = parallax::parse_pull_policy(given.policy);
    if (given.platforms.empty()) {
        given.platforms.emplace_back();
    }
    explain_import_store(options);
    return for_each_word(given.sources, [&](const std::string& word) {
        const auto [source, name] = migrating ? plan_migration(word, options) : Migration{word};
        for (const std::string& platform : given.platforms) {
            options.platform = platform;
            pull_one(source, name, options);
        }
    });
}

std::vector<Argument> arguments(const std::string& source_help) {
    return {
        {"SOURCE", &given.sources, source_help, "", true},
        store_argument(&given.store, "your own"),
        share_argument(&given.share),
        {"--platform", &given.platforms, "Import for this platform; may be repeated", "PLATFORM"},
        {"--name", &given.name, "Also give it this name, which is found before any registry",
         "NAME"},
        {.names = "--pull",
         .value = &given.policy,
         .help = "When to ask the registry about a stored tag (default: always)",
         .value_name = "POLICY",
         .choices = {"missing", "newer", "always", "never"}},
        {"--force", &given.force, "Convert it afresh even if it is stored, to repair it"}};
}

const Registration pull_registration({
    .name = "pull",
    .group = images_group,
    .summary = "Import images into a store",
    .examples =
        {"brolga pull ubuntu:24.04",
         "brolga pull --store /shared/images --name pytorch nvcr.io/nvidia/pytorch:25.01-py3",
         "brolga pull --store /project/images --share=all my-saved-image",
         "brolga pull --platform linux/amd64 --platform linux/arm64 ghcr.io/team/app:1.2"},
    .arguments = arguments("A registry's image, oci:DIR, oci-archive:FILE, docker-archive:FILE, "
                           "containers-storage:NAME, a .sqsh or .sif file, or with --store an "
                           "image in your other stores"),
    .run = [] { return interruptibly([] { return run(false); }); },
});

const Registration migrate_registration({
    .name = "migrate",
    .group = images_group,
    .summary = "Import images from your Podman storage into a store",
    .examples = {"brolga migrate app:dev"},
    .arguments = arguments("A name or ID that \"podman images\" shows"),
    .run = [] { return interruptibly([] { return run(true); }); },
});

}  // namespace
}  // namespace brolga::ctl

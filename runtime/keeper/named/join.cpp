#include "runtime/keeper/named/join.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/import/admission.hpp"
#include "runtime/common/image_options.hpp"
#include "runtime/common/step_files.hpp"
#include "runtime/common/unshare.hpp"
#include "runtime/keeper/container/plan.hpp"
#include "runtime/keeper/container/pmix.hpp"
#include "runtime/keeper/container/ticket.hpp"
#include "runtime/keeper/container/variables.hpp"
#include "runtime/keeper/container/watch.hpp"
#include "runtime/keeper/named/find.hpp"
#include "runtime/keeper/named/step_view.hpp"
#include "runtime/keeper/named/wanted_mounts.hpp"

namespace brolga::runtime {

namespace {

/// The names and images of a pod's other containers.
std::vector<std::string> companions_of(const Request& request) {
    std::vector<std::string> companions;
    if (request.pod) {
        for (const pod::Member& member : request.pod->members) {
            const auto& image = member.environment.image;
            companions.push_back(member.name + " " + (image ? image->value : ""));
        }
    }
    return companions;
}

/// What takes effect only when a container starts.
std::set<std::string> start_settings(const edf::Environment& environment) {
    std::set<std::string> settings;
    if (environment.entrypoint.value) {
        settings.insert("entrypoint");
    }
    for (const auto& device : environment.devices) {
        settings.insert(device.value);
    }
    for (const auto& [key, setting] : environment.annotations) {
        settings.insert(key + "=" + setting.value);
    }
    return settings;
}

/// The step's environment. One that names no image builds on the container's own.
edf::Environment step_environment(const Request& request, const Request& first,
                                  const Container& container) {
    const edf::Environment& own = request.environment;
    const bool asks_other_mode =
        !own.writable.origin.is_default() && own.writable.value != first.environment.writable.value;
    if (asks_other_mode) {
        throw Error(fmt::format("a later step cannot change whether the root is writable in the "
                                "container named {}",
                                quote(request.name)),
                    "give that option to the first step that uses the name");
    }
    if (request.pod && (!first.pod || companions_of(request) != companions_of(first))) {
        throw Error(fmt::format("the container named {} does not have this pod's containers",
                                quote(request.name)),
                    "use another name for another pod");
    }
    if (own.image) {
        if (first.environment.image && own.image->value != first.environment.image->value) {
            throw Error(fmt::format("the container named {} is running the image {}",
                                    quote(request.name), quote(container.image.name)),
                        "use another name for another image");
        }
        if (request.setup_digests != first.setup_digests) {
            throw Error(fmt::format("the container named {} was started with another [setup]",
                                    quote(request.name)),
                        "use another name for another image");
        }
        if (const auto has = start_settings(first.environment), wants = start_settings(own);
            !std::includes(has.begin(), has.end(), wants.begin(), wants.end())) {
            log::warn(
                fmt::format("the container named {} keeps the entrypoint, devices and "
                            "annotations that it was started with",
                            quote(request.name)));
        }
        return own;
    }
    edf::Environment merged = first.environment;
    // As under Pyxis, these two options are for the step that has them.
    std::erase_if(merged.env,
                  [](const auto& entry) { return entry.second.origin.file == "--container-env"; });
    if (merged.workdir && merged.workdir->origin.file == "--container-workdir") {
        merged.workdir.reset();
    }
    std::erase_if(merged.mounts,
                  [&](const edf::Mount& mount) { return is_home_turned_off(mount, own.mounts); });
    merged.workdir = own.workdir ? own.workdir : merged.workdir;
    merged.mounts.insert(merged.mounts.end(), own.mounts.begin(), own.mounts.end());
    for (const auto& [name, setting] : own.env) {
        merged.env[name] = setting;
    }
    return merged;
}

StepNamespaces choose_namespaces(const Request& request, const Container& container) {
    if (request.name_flag == NameFlag::no_exec) {
        return {.own = request.unshared};
    }
    for (const OptionalNamespace& each : optional_namespaces) {
        if ((request.unshared & ~container.unshared & each.flag) != 0) {
            throw Error(fmt::format("the container named {} is not in a separate {} namespace",
                                    quote(request.name), each.title),
                        "give --container-unshare to the first step that uses the name, or end "
                        "the name with \":no_exec\" for namespaces of this step's own");
        }
    }
    return {.joined = container.unshared};
}

void admit_image(const parallax::Image& image, const parallax::Options& options) {
    const std::string& source = image.digest.empty() ? image.name : image.digest;
    const std::filesystem::path allowed = parallax::acquire(source, "", options).image.path;
    // By directory, as a repair gives the site's file another name.
    if (allowed.parent_path() != std::filesystem::path(image.path).parent_path()) {
        parallax::refuse_foreign_image(image.path.empty() ? image.name : image.path, options);
    }
}

/// The container may be older than the site's rule, or than a change of its keys.
void admit(const Container& container, const join::Step& step, const edf::Site& site) {
    const parallax::Options options = image_options(site, {});
    if (options.admission == parallax::Admission::any || container.image.name.empty()) {
        return;
    }
    admit_image(container.image, options);
    for (const parallax::Image& image : container.companion_images) {
        admit_image(image, options);
    }
    // Its SquashFS mounts are images too.
    resolve_environment(decode_request(container.request).environment, step, site,
                        container.image.config.env);
}

/// What the first step's entrypoint or hooks did to a variable does not beat this step's --export.
void yield_to_exports(join::Changes& additions, const Variables& first, const Variables& job) {
    std::erase_if(additions.set, [&](const auto& entry) {
        const std::string carrier = join::exported_prefix + entry.first;
        return job.contains(carrier) && value_or(job, carrier) != value_or(first, carrier);
    });
}

}  // namespace

void join_named_container(const KeeperInput& input) {
    const join::Step& step = input.step;
    const Request& request = input.request;
    const Container container = find_named_container(input);
    admit(container, step, input.site);

    input.supervisor.record("joins", request.name);
    input.supervisor.record("image", container.image.name);
    input.supervisor.record("digest", container.image.digest);
    input.supervisor.begin("adding the step's mounts", input.site.timeouts.start);
    const Request first = decode_request(container.request);
    const bool as_root = request.remap_root || (first.remap_root && !request.own_ids);
    const StepNamespaces namespaces = choose_namespaces(request, container);
    edf::Environment environment = step_environment(request, first, container);
    place_roots_home(environment.mounts, as_root);
    edf::Environment resolved =
        resolve_environment(environment, step, input.site, container.image.config.env);
    if (as_root) {
        use_roots_home(resolved);
    }
    Mounts added =
        missing_mounts(wanted_mounts(resolved.mounts, container, input), container.mounts);
    Container view = container;
    view.as_root = as_root;
    view.unshared = namespaces.joined | namespaces.own;
    std::erase_if(view.mounts,
                  [&](const edf::Mount& mount) { return is_under_mount(mount.target, added); });
    view.mounts.insert(view.mounts.end(), added.begin(), added.end());
    const Mounts own = step_mounts(step, view.mounts);
    added.insert(added.end(), own.begin(), own.end());

    yield_to_exports(view.additions, container.variables, step.variables);
    hooks::PlannedContainer planned = describe_for_hooks(
        resolved, input.site, starting_variables(resolved, step.variables, container.image));
    const hooks::StepDefaults defaults = hooks::admit_later_step(planned, view.additions.set);
    planned.root = fmt::format("/proc/{}/root{}", container.keeper, container.paths.root);
    warn_if_pmix_fails(view, planned);

    const Fd host_root = open_file("/", O_PATH);
    const StepRelay relay(input);
    Filesystems filesystems(input.site);
    filesystems.show_damage(true);
    const Ids ids = as_root ? Ids() : Ids{getuid(), getgid()};
    enter_step_view(container, added,
                    as_root != first.remap_root ? std::optional(ids) : std::nullopt, namespaces,
                    relay, filesystems);
    view.anchor = getpid();

    const join::Ticket ticket = make_ticket(resolved, step, view, defaults, host_root.get());
    relay.serve(view);
    input.supervisor.report_ready({ticket, container});
    Watch watch(input.supervisor, container.anchor, "the container", filesystems.servers());
    watch.conclude(wait_readable(watch.fds(), Deadline::never()).value_or(0));
}

}  // namespace brolga::runtime

// Doing the hook's reading while Podman starts, and then its work for it.

#include "base/error.hpp"
#include "base/wire.hpp"
#include "hooks/keeper/setup.hpp"
#include "hooks/oci/handover.hpp"
#include "hooks/selection/cdi.hpp"
#include "hooks/selection/site_hooks.hpp"

namespace brolga::hooks {

namespace {

/// The plan is thrown away: Podman has yet to add its own mounts and variables, and CDI's.
void rehearse(const PlannedContainer& planned, ReadCache& cache) try {
    ImageLibraries& image = cache.image.emplace(planned.root, planned.variables);
    plan_edits(cache.catalogue,
               {.annotations = planned.annotations,
                .variables = planned.variables,
                .devices = planned.devices},
               cache.host, image);
    // The runtime will look up each of CDI's mount points.
    for (const std::string& device : planned.devices) {
        for (const CdiFile& file : cdi_files_for(device)) {
            for (const std::string& path : file.all("containerPath")) {
                image.files().resolve(path);
            }
        }
    }
} catch (const Error&) {
    return;
}

}  // namespace

void read_ahead(const PlannedContainer& planned) noexcept try {
    const Fd listener = wire::make_socket();
    if (!wire::listen_on(listener.get(), read_ahead_socket(planned.state_directory))) {
        return;
    }
    ReadCache cache{Catalogue::of_site(planned.site_directory)};
    rehearse(planned, cache);
    // Such a hook may change the root before ours runs.
    if (site_hook_has_stage("precreate", planned.site_hooks_directories)) {
        cache.image.reset();
    }
    wait_readable({listener.get()}, Deadline::never());
    const Fd hook = wire::accept_own(listener.get());
    const auto question = wire::receive(hook.get(), Deadline::never());
    try {
        wire::send(hook.get(), {precreate({planned.site_directory, planned.state_directory},
                                          question.value().words.at(0), cache)});
    } catch (const Error& error) {
        wire::send(hook.get(), {error.what(), error.hint()});
    }
} catch (const std::exception&) {
    return;  // The hook then does it all, and meets the same fault.
}

}  // namespace brolga::hooks

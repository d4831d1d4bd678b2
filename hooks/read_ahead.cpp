// Doing the hook's reading while Podman starts, and then its work for it.

#include "base/error.hpp"
#include "base/wire.hpp"
#include "hooks/cdi.hpp"
#include "hooks/handover.hpp"
#include "hooks/hooks.hpp"
#include "hooks/selection.hpp"

namespace brolga::hooks {

namespace {

std::string socket_path(const std::string& state_directory) {
    return state_directory + "/read-ahead.sock";
}

/// The plan is thrown away: Podman has yet to add its own mounts and variables, and CDI's.
void rehearse(const Launch& launch, Survey& survey) try {
    Image& image = survey.image.emplace(launch.root, launch.variables);
    make_plan(survey.catalogue,
              {.annotations = launch.annotations,
               .variables = launch.variables,
               .devices = launch.devices},
              survey.host, image);
    // The runtime will look up each of CDI's mount points.
    for (const std::string& device : launch.devices) {
        for (const CdiFile& file : cdi_files_for(device)) {
            for (const std::string& path : file.all("containerPath")) {
                image.tree().resolve(path);
            }
        }
    }
} catch (const Error&) {
    return;
}

}  // namespace

void read_ahead(const Launch& launch) noexcept try {
    const Fd listener = wire::make_socket();
    if (!wire::listen_on(listener.get(), socket_path(launch.state_directory))) {
        return;
    }
    Survey survey{Catalogue::of_site(launch.site_directory)};
    rehearse(launch, survey);
    // Such a hook may change the root before ours runs.
    if (site_hook_mentions("precreate", launch.site_hooks_directories)) {
        survey.image.reset();
    }
    wait_readable({listener.get()}, Deadline::never());
    const Fd hook = wire::accept_own(listener.get());
    const auto question = wire::receive(hook.get(), Deadline::never());
    try {
        wire::send(hook.get(), {precreate({launch.site_directory, launch.state_directory},
                                          question.value().words.at(0), survey)});
    } catch (const Error& error) {
        wire::send(hook.get(), {error.what(), error.hint()});
    }
} catch (const std::exception&) {
    return;  // The hook then does it all, and meets the same fault.
}

std::optional<std::string> precreate_ahead(const HookSettings& settings,
                                           const std::string& configuration) {
    const Fd reader = settings.state_directory.empty()
                          ? Fd()
                          : wire::connect_to(socket_path(settings.state_directory));
    auto answer = reader && wire::send(reader.get(), {configuration})
                      ? wire::receive(reader.get(), Deadline::never())
                      : std::nullopt;
    if (answer && answer->words.size() > 1) {
        throw Error(answer->words[0], answer->words[1]);
    }
    return answer ? std::optional(std::move(answer->words.at(0))) : std::nullopt;
}

}  // namespace brolga::hooks

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "hooks/actions/ssh_session.hpp"
#include "join/ending.hpp"
#include "runtime/keeper/keeper.hpp"
#include "runtime/keeper/mounts/namespaces.hpp"
#include "runtime/layer/baseline.hpp"
#include "runtime/results/output_file.hpp"

namespace brolga::runtime {

using namespace std::chrono_literals;

namespace {

/// Holds the file open for as long as the keeper lives, so that a save does not take it from under
/// the container. Gives a path that leads to it whatever happens to its name.
std::string hold_image_file(const std::string& path, int channel) {
    ImageInUse image = use_image_file(path);
    wire::send(channel, {"reading", image.retired_path});
    return fmt::format("/proc/{}/fd/{}", getpid(), image.file.release());
}

/// What other processes need to know of a container that the user's tasks have not yet entered.
void leave_notes(const Assignment& assignment, const Container& container) {
    for (const edf::Mount& mount : container.mounts) {
        if (mount.kind == edf::Mount::Kind::squashfs) {
            hold_image_file(mount.source, assignment.channel);
        }
    }
    for (const parallax::Image& image : container.companion_images) {
        if (image.digest.empty()) {
            hold_image_file(image.path, assignment.channel);
        }
    }
    const parallax::Image& image = container.image;
    record_baseline(
        container, assignment.layer,
        image.digest.empty() ? hold_image_file(image.path, assignment.channel) : image.path);
    std::filesystem::create_symlink(container.working_directory,
                                    container.directory + hooks::ssh_session::working_directory);
}

}  // namespace

void Assignment::report_phase(const std::string& activity, std::chrono::seconds limit) const {
    wire::send(channel, {"phase", activity, std::to_string(limit.count())});
}

void Assignment::record(const std::string& key, const std::string& value) const {
    wire::send(channel, {"record", key, value});
}

std::string Assignment::enter_isolation() const {
    isolate();
    wire::send(channel, {"isolated"}, {open_namespace(getpid(), "user").get()});
    umask(022);
    return make_private_directory();
}

void Assignment::report_ready(const join::Ticket& ticket, const Container& container,
                              bool needs_graceful_stop) const {
    if (container.keeper == getpid()) {
        leave_notes(*this, container);
    }
    // From here on only the supervisor speaks to the user.
    dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
    if (!wire::send(channel, {"ready", wire::pack(join::encode(ticket)), pack_container(container),
                              needs_graceful_stop ? "graceful" : ""})) {
        throw SystemError("cannot describe the container");
    }
}

void Assignment::watch(const Container& container, std::vector<Server>& servers,
                       const std::function<void()>& hourly) const {
    const Fd anchor = container.anchor != 0 ? open_process(container.anchor) : Fd();
    std::vector<int> watched{channel};
    for (const Server& server : servers) {
        watched.push_back(server.process.fd());
    }
    watched.push_back(anchor.get());

    std::optional<size_t> event;
    while (!(event = wait_readable(watched, Deadline::after(1h)))) {
        if (hourly) {
            hourly();
        }
    }
    if (*event == 0) {
        return;
    }
    if (*event > servers.size()) {
        throw Error("the container was stopped while the step was running",
                    "if the step ran out of memory, give it more with --mem");
    }
    Server& server = servers[*event - 1];
    const Error cause = join::unexpected_end("it", server.process);
    throw Error(
        fmt::format("the FUSE process that serves {} has died, so the container is stopped: {}",
                    server.subject, cause.what()),
        cause.hint());
}

void Phases::finished(const std::string& phase) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::milli> elapsed = now - std::exchange(start_, now);
    log::debug(fmt::format("phase {}: {:.1f} ms", phase, elapsed.count()));
    assignment_.record(phase + "_ms", fmt::format("{:.1f}", elapsed.count()));
}

}  // namespace brolga::runtime

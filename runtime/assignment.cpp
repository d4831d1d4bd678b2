#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/keeper.hpp"
#include "runtime/namespaces.hpp"

namespace brolga::runtime {

using namespace std::chrono_literals;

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
    const char* hint = "if the step ran out of memory, give it more with --mem";
    if (*event > servers.size()) {
        throw Error("the container was stopped while the step was running", hint);
    }
    throw Error(fmt::format("the FUSE process that serves {} has died, so the container is stopped",
                            servers[*event - 1].subject),
                hint);
}

void Phases::finished(const std::string& phase) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::milli> elapsed = now - std::exchange(start_, now);
    log::debug(fmt::format("phase {}: {:.1f} ms", phase, elapsed.count()));
    assignment_.record(phase + "_ms", fmt::format("{:.1f}", elapsed.count()));
}

}  // namespace brolga::runtime

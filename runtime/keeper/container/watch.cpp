#include "runtime/keeper/container/watch.hpp"

#include <fmt/core.h>

#include "join/ending.hpp"

namespace brolga::runtime {

Watch::Watch(const SupervisorChannel& supervisor, pid_t anchor, std::string subject,
             std::vector<FuseServer>& servers)
    : anchor_(open_process(anchor)),
      subject_(std::move(subject)),
      servers_(servers),
      fds_{supervisor.fd()} {
    for (const FuseServer& server : servers) {
        fds_.push_back(server.process.fd());
    }
    fds_.push_back(anchor_.get());
}

void Watch::conclude(size_t event) {
    if (event == 0) {
        return;
    }
    if (event > servers_.size()) {
        throw Error(subject_ + " was stopped while the step was running",
                    "if the step ran out of memory, give it more with --mem");
    }
    FuseServer& server = servers_[event - 1];
    const Error cause = join::unexpected_end("it", server.process);
    throw Error(
        fmt::format("the FUSE process that serves {} has died, so the container is stopped: {}",
                    server.subject, cause.what()),
        cause.hint());
}

}  // namespace brolga::runtime

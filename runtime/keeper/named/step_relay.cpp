#include "runtime/keeper/named/step_relay.hpp"

#include <sys/wait.h>

#include "base/error.hpp"
#include "runtime/relay/host_commands.hpp"

namespace brolga::runtime {

namespace {

int answer_stand_ins(const KeeperInput& input, int listener, int control) {
    const auto view = wire::receive(control, Deadline::never());
    while (view && wait_readable({control, listener}, Deadline::never()) == 1) {
        while (waitpid(-1, nullptr, WNOHANG) > 0) {
        }
        serve_host_command(listener, input.step, join::decode<Container>(view->words),
                           input.site.runtime.slurm_commands);
    }
    return 0;
}

}  // namespace

StepRelay::StepRelay(const KeeperInput& input) {
    join::SocketPair sockets = join::make_socket_pair();
    server_ = fork_process([&] {
        sockets.ours.reset();
        // The supervisor learns of the keeper's death from this one's closing.
        close(input.supervisor.fd());
        return answer_stand_ins(input, listener_.get(), sockets.theirs.get());
    });
    control_ = std::move(sockets.ours);
}

void StepRelay::listen(const std::string& path) const {
    if (!wire::listen_on(listener_.get(), path)) {
        throw SystemError("cannot make the step's socket");
    }
}

void StepRelay::serve(const Container& view) const {
    wire::send(control_.get(), join::encode(view));
}

}  // namespace brolga::runtime

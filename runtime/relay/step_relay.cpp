#include "runtime/relay/step_relay.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/error.hpp"
#include "runtime/relay/host_commands.hpp"

namespace brolga::runtime {

namespace {

int answer_stand_ins(const Assignment& assignment, int listener, int control) {
    const auto view = wire::receive(control, Deadline::never());
    while (view && wait_readable({control, listener}, Deadline::never()) == 1) {
        while (waitpid(-1, nullptr, WNOHANG) > 0) {
        }
        if (const Fd connection = wire::accept_own(listener)) {
            fork_process([&] {
                prctl(PR_SET_PDEATHSIG, SIGKILL);
                serve_host_command(connection.get(), assignment.step,
                                   unpack_container(view->words[0]),
                                   assignment.site.runtime.slurm_commands);
                return 0;
            }).release();
        }
    }
    return 0;
}

}  // namespace

StepRelay::StepRelay(const Assignment& assignment) {
    join::SocketPair sockets = join::make_socket_pair();
    server_ = fork_process([&] {
        sockets.ours.reset();
        // The supervisor learns of the keeper's death from this one's closing.
        close(assignment.channel);
        return answer_stand_ins(assignment, listener_.get(), sockets.theirs.get());
    });
    control_ = std::move(sockets.ours);
}

void StepRelay::listen(const std::string& path) const {
    if (!wire::listen_on(listener_.get(), path)) {
        throw SystemError("cannot make the step's socket");
    }
}

void StepRelay::serve(const Container& view) const {
    wire::send(control_.get(), {pack_container(view)});
}

}  // namespace brolga::runtime

#include "runtime/results/worker.hpp"

#include <sys/prctl.h>

#include <csignal>

#include "join/ending.hpp"

namespace brolga::runtime {

using namespace std::chrono_literals;

Process fork_worker(const std::function<int()>& body) {
    return fork_process([&] {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return body();
    });
}

void work_beside_keeper(const Container& container, const std::function<void()>& work,
                        const std::function<void()>& if_slow) {
    const join::SocketPair sockets = join::make_socket_pair();
    Process child = fork_worker([&] {
        try {
            join::enter_namespaces(container.keeper);
            // Entering has cleared it.
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            work();
            return 0;
        } catch (const std::exception& error) {
            wire::send(sockets.theirs.get(), join::failure(error));
            return 1;
        }
    });
    if (!child.wait(Deadline::after(300ms)) && if_slow) {
        if_slow();
    }
    if (child.wait(Deadline::never()) == 0) {
        return;
    }
    if (const auto failure = wire::receive(sockets.ours.get(), Deadline::after({}))) {
        throw Error(failure->words.at(1), failure->words.at(2));
    }
    throw join::unexpected_end("the process that writes it", child);
}

}  // namespace brolga::runtime

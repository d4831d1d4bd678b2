#include <csignal>
#include <cstdio>

#include "base/wire.hpp"
#include "guest/guest.hpp"

namespace brolga::guest {

int anchor(const std::vector<std::string>& variables) {
    // Signals meant for the job's tasks must not end their container.
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);

    const Fd keeper = wire::connect_to(anchor_socket);
    if (!keeper || !wire::send(keeper.get(), {wire::pack(variables)})) {
        std::perror("brolga-guest: cannot report that the container has started");
        return 1;
    }
    wire::receive(keeper.get(), Deadline::never());
    return 0;
}

}  // namespace brolga::guest

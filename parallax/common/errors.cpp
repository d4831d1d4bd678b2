#include "parallax/common/errors.hpp"

#include <poll.h>

#include "base/deadline.hpp"

namespace brolga::parallax {

void throw_if_interrupted() {
    if (interrupted) {
        throw Cancelled();
    }
}

void pause_for(std::chrono::milliseconds time, const std::atomic<bool>* also) {
    const Deadline end = Deadline::after(time);
    do {
        if (interrupted || (also != nullptr && *also)) {
            throw Cancelled();
        }
        // The signal may go to another thread, so it cannot be relied on to end the sleep.
        poll(nullptr, 0, std::min(end.poll_timeout(), 100));
    } while (!end.passed());
}

}  // namespace brolga::parallax

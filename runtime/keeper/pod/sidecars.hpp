#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "runtime/keeper/pod/companion.hpp"

namespace brolga::runtime {

/// A pod's running sidecars, from their start to the step's end.
class Sidecars {
public:
    Sidecars(const KeeperInput& input, const pod::Pod& pod) : input_(input), pod_(pod) {}

    void add(Companion& sidecar) { watched_.push_back({&sidecar}); }
    bool empty() const { return watched_.empty(); }

    // Until the tasks start, a sidecar that fails is not restarted: these throw its failure.
    /// Whether `fd` became readable before the deadline. A negative one never does.
    bool wait_for(int fd, Deadline deadline);
    void await_probe(Companion& sidecar, const pod::Probe& probe);

    /// Restarts those that end, as the pod's policy says, until one of `fds` is readable, and gives
    /// its index. Tells of failures on `messages`, unless that is negative.
    size_t tend(const std::vector<int>& fds, int messages, const std::function<void()>& hourly);
    /// Asks them to end, the native ones last, and gives them until the deadline.
    void stop(Deadline deadline);

private:
    using Clock = Deadline::Clock;

    struct Watched {
        Companion* sidecar;
        Clock::time_point started = Clock::now();
        /// Once it has ended: when that is to be dealt with.
        Clock::time_point due = Clock::time_point::max();
        std::chrono::seconds delay{0};
        int status = 0;
    };

    std::vector<int> with_sidecars(std::vector<int> fds) const;
    static void note_end(Watched& watched);
    static void put_off(Watched& watched);
    void tell(int messages, std::string_view news) const;
    void tell_failure(const Watched& watched, int messages, bool again) const;
    void deal_with_end(Watched& watched, int messages) const;

    const KeeperInput& input_;
    const pod::Pod& pod_;
    std::vector<Watched> watched_;
};

}  // namespace brolga::runtime

#pragma once

#include <algorithm>
#include <chrono>
#include <climits>

namespace brolga {

/// The moment at which a wait gives up.
class Deadline {
public:
    using Clock = std::chrono::steady_clock;

    static Deadline after(std::chrono::milliseconds wait) { return Deadline(Clock::now() + wait); }
    /// For waits that last as long as the user's own command does.
    static Deadline never() { return Deadline(Clock::time_point::max()); }

    bool passed() const { return Clock::now() >= end_; }

    /// The time left, as poll(2) wants it.
    int poll_timeout() const {
        if (end_ == Clock::time_point::max()) {
            return -1;
        }
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(end_ - Clock::now());
        return static_cast<int>(std::clamp<long long>(left.count(), 0, INT_MAX));
    }

private:
    explicit Deadline(Clock::time_point end) : end_(end) {}
    Clock::time_point end_;
};

}  // namespace brolga

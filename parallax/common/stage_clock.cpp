#include "parallax/common/stage_clock.hpp"

#include <ctime>
#include <map>
#include <mutex>
#include <utility>

namespace brolga::parallax {

namespace {

std::mutex mutex;
/// Never shrinks, as running clocks point into it.
std::map<std::string, std::chrono::nanoseconds> accounts;

std::chrono::nanoseconds thread_time() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

StageClock::StageClock(const char* stage) : start_(thread_time()) {
    const std::lock_guard lock(mutex);
    account_ = &accounts[stage];
}

StageClock::~StageClock() {
    const std::lock_guard lock(mutex);
    *account_ += thread_time() - start_;
}

std::string StageClock::take_summary() {
    const std::lock_guard lock(mutex);
    std::string summary;
    for (auto& [stage, account] : accounts) {
        const auto time = std::chrono::round<std::chrono::milliseconds>(std::exchange(account, {}));
        summary += summary.empty() ? "" : ", ";
        summary += stage + " " + std::to_string(time.count()) + " ms";
    }
    return summary;
}

}  // namespace brolga::parallax

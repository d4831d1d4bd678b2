#pragma once

#include <pthread.h>
#include <sched.h>

#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "parallax/common/channel.hpp"
#include "parallax/common/stage_clock.hpp"

namespace brolga::parallax {

/// Threads that fail together. Declare it after everything that they use.
class ThreadGroup {
public:
    /// `stop` makes every thread return. It is called on a failure, and on destruction.
    explicit ThreadGroup(std::function<void()> stop) : stop_(std::move(stop)) {}
    ThreadGroup(const ThreadGroup&) = delete;
    ThreadGroup& operator=(const ThreadGroup&) = delete;
    ~ThreadGroup() {
        stop_();
        for (std::thread& thread : threads_) {
            thread.join();
        }
    }

    /// `name`, of at most 15 bytes, is the thread's in a profiler, and its stage's in the log.
    void start(const char* name, std::function<void()> work) {
        threads_.emplace_back([this, name, work = std::move(work)] {
            pthread_setname_np(pthread_self(), name);
            // A stage that is woken then waits for its turn, and does not evict another's cache.
            if (const sched_param priority{}; sched_getscheduler(0) == SCHED_OTHER) {
                sched_setscheduler(0, SCHED_BATCH, &priority);
            }
            try {
                const StageClock clock(name);
                work();
            } catch (...) {
                {
                    const std::lock_guard lock(mutex_);
                    failure_ = failure_ ? failure_ : std::current_exception();
                }
                stop_();
            }
        });
    }

    /// The next item, or the first failure, since only a failure abandons the owner's channels.
    template <typename Item>
    Item receive(Channel<Item>& channel, const ProgressCheck& check_progress) {
        check_progress();
        if (std::optional<Item> item = channel.pop(check_progress)) {
            return std::move(*item);
        }
        const std::lock_guard lock(mutex_);
        std::rethrow_exception(failure_);
    }

private:
    std::function<void()> stop_;
    std::mutex mutex_;
    std::exception_ptr failure_;
    std::vector<std::thread> threads_;
};

}  // namespace brolga::parallax

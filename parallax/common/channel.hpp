#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "parallax/common/stage_clock.hpp"

// The plumbing between a pipeline's threads.
namespace brolga::parallax {

/// Called by the converting thread as it works and while it waits. It throws to give up.
using Pulse = std::function<void()>;
inline constexpr std::chrono::milliseconds pulse_interval(100);

/// A queue between threads. It needs no bound: what it carries comes from a fixed pool.
template <typename Item>
class Channel {
public:
    void push(Item item) {
        {
            const std::lock_guard lock(mutex_);
            items_.push_back(std::move(item));
        }
        changed_.notify_one();
    }

    /// Nothing once the channel has been abandoned. A wait calls `pulse` ten times a second.
    std::optional<Item> pop(const Pulse& pulse = {}) {
        std::unique_lock lock(mutex_);
        const auto ready = [this] { return abandoned_ || !items_.empty(); };
        while (pulse && !changed_.wait_for(lock, pulse_interval, ready)) {
            lock.unlock();
            pulse();
            lock.lock();
        }
        changed_.wait(lock, ready);
        if (abandoned_) {
            return std::nullopt;
        }
        Item item = std::move(items_.front());
        items_.pop_front();
        return item;
    }

    void abandon() {
        {
            const std::lock_guard lock(mutex_);
            abandoned_ = true;
        }
        changed_.notify_all();
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<Item> items_;
    bool abandoned_ = false;
};

/// Threads that fail together. Declare it after everything that they use.
class Crew {
public:
    /// `stop` makes every thread return. It is called on a failure, and on destruction.
    explicit Crew(std::function<void()> stop) : stop_(std::move(stop)) {}
    Crew(const Crew&) = delete;
    Crew& operator=(const Crew&) = delete;
    ~Crew() {
        stop_();
        for (std::thread& thread : threads_) {
            thread.join();
        }
    }

    /// `name`, of at most 15 bytes, is the thread's in a profiler, and its stage's in the log.
    void start(const char* name, std::function<void()> work) {
        threads_.emplace_back([this, name, work = std::move(work)] {
            pthread_setname_np(pthread_self(), name);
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
    Item receive(Channel<Item>& channel, const Pulse& pulse) {
        pulse();
        if (std::optional<Item> item = channel.pop(pulse)) {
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

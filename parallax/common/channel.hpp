#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

// The plumbing between a pipeline's threads.
namespace brolga::parallax {

/// Called by the converting thread as it works and while it waits. It throws to give up.
using ProgressCheck = std::function<void()>;
inline constexpr std::chrono::milliseconds progress_interval(100);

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

    /// Nothing once the channel has been abandoned. A wait calls `check_progress` ten times a
    /// second.
    std::optional<Item> pop(const ProgressCheck& check_progress = {}) {
        std::unique_lock lock(mutex_);
        const auto ready = [this] { return abandoned_ || !items_.empty(); };
        while (check_progress && !changed_.wait_for(lock, progress_interval, ready)) {
            lock.unlock();
            check_progress();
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

}  // namespace brolga::parallax

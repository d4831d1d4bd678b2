#include "parallax/prefetch/read_ahead.hpp"

#include <system_error>

namespace brolga::parallax::prefetch {

namespace {

/// They wait for the store, and need next to no CPU.
constexpr size_t thread_count = 8;

}  // namespace

ReadAhead::ReadAhead(const Source& source, const Record& record)
    : source_(source), record_(record) {
    try {
        while (threads_.size() < thread_count) {
            threads_.emplace_back([this] { work(); });
        }
    } catch (const std::system_error&) {
        // The job may have no more; those that exist will do.
    }
}

ReadAhead::~ReadAhead() {
    std::unique_lock lock(mutex_);
    next_ = record_.regions().size();
    lock.unlock();
    allowed_more_.notify_all();
    for (std::thread& thread : threads_) {
        thread.join();
    }
}

void ReadAhead::allow(uint64_t size) {
    const std::lock_guard lock(mutex_);
    allowed_ = size;
    if (size_read_ < allowed_) {
        allowed_more_.notify_one();
    }
}

uint64_t ReadAhead::size_read() const {
    const std::lock_guard lock(mutex_);
    return size_read_;
}

void ReadAhead::work() {
    std::vector<char> room(4 * chunk_size);
    while (true) {
        std::unique_lock lock(mutex_);
        const auto is_done = [&] { return next_ == record_.regions().size(); };
        allowed_more_.wait(lock, [&] { return is_done() || size_read_ < allowed_; });
        allowed_more_.notify_one();
        if (is_done()) {
            return;
        }
        const Region& region = record_.regions()[next_++];
        size_read_ += region.size();
        lock.unlock();
        const std::vector<Extent> extents = extents_of(region, source_);
        // Asked for in this way, they come in one request each, and with nothing after them.
        for (const Extent& extent : extents) {
            source_.expect(extent.address, extent.size);
        }
        try {
            for (const auto& [address, size] : extents) {
                for (uint64_t done = 0; done < size; done += room.size()) {
                    source_.read(address + done,
                                 std::span(room).first(std::min(room.size(), size - done)));
                }
            }
        } catch (const std::exception&) {
            // It is reported if the job ever asks for these bytes.
        }
    }
}

}  // namespace brolga::parallax::prefetch

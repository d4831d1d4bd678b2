#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "parallax/prefetch/record.hpp"

namespace brolga::parallax::prefetch {

/// Brings a record's regions into this node's cache of the store, in their order and several at a
/// time. It really reads them, as Lustre and GPFS do not act on advice alone.
class ReadAhead {
public:
    ReadAhead(const Source& source, const Record& record);
    ReadAhead(const ReadAhead&) = delete;
    ReadAhead& operator=(const ReadAhead&) = delete;
    ~ReadAhead();

    /// Lets it go on until it has read this many bytes in all.
    void allow(uint64_t size);
    uint64_t size_read() const;

private:
    void work();

    const Source& source_;
    const Record& record_;
    mutable std::mutex mutex_;
    std::condition_variable allowed_more_;
    size_t next_ = 0;
    uint64_t allowed_ = 0;
    uint64_t size_read_ = 0;
    std::vector<std::thread> threads_;
};

}  // namespace brolga::parallax::prefetch

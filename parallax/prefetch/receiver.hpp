#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/fd.hpp"
#include "parallax/prefetch/parcel.hpp"

namespace brolga::parallax::prefetch {

/// The most of a broadcast that a node holds, for a job with this limit.
inline uint64_t broadcast_budget(uint64_t memory) {
    return std::min(memory / 4, max_record_size);
}

/// Takes a broadcast's parcels out of this node's inbox, and holds them until they have been used.
///
/// Slurm's files would count against slurmd, so they are copied at once. Beyond a small part of the
/// job's limit, the copies are in memory that the kernel may take back whenever the job needs it. A
/// chunk is therefore checked each time that it is given out.
class Receiver {
public:
    /// `memory` is the job's limit. Removes the inbox when no more can come.
    Receiver(std::string inbox, std::string key, const Record& record, unsigned nodes,
             uint64_t memory);
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    ~Receiver();

    /// Waits for these bytes if they are on their way. False if they must be read from the store.
    bool read(uint64_t address, std::span<char> out);
    /// The job has now read nearly all that the record foresees, so the parcels can go soon.
    void note_used_up();
    /// Whether a reader has waited until its patience ended.
    bool has_given_up() const { return has_given_up_; }

private:
    using Clock = std::chrono::steady_clock;
    struct Held {
        ParcelChunk chunk;
        std::shared_ptr<const char> bytes;
    };

    void listen();
    void take(const std::string& name, bool is_complete);
    std::optional<Held> await(uint64_t chunk);

    const std::string inbox_;
    const std::string key_;
    const Record& record_;
    const unsigned nodes_;
    const uint64_t memory_;
    const Clock::time_point start_ = Clock::now();
    Fd arrivals_;
    Pipe stop_ = make_pipe();

    std::atomic<bool> has_given_up_ = false;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::unordered_map<uint64_t, Held> held_;
    /// For each region of the record, whether it may still come.
    std::vector<bool> is_due_;
    uint64_t received_ = 0;
    Clock::time_point last_arrival_ = start_;
    Clock::time_point last_use_ = start_;
    bool is_used_up_ = false;
    std::thread thread_;
};

}  // namespace brolga::parallax::prefetch

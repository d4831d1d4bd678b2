#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>

#include "base/deadline.hpp"
#include "parallax/prefetch/read_ahead.hpp"
#include "parallax/prefetch/receiver.hpp"

namespace brolga::parallax::prefetch {

/// What the node that broadcasts is told by its own FUSE server: one byte each.
inline constexpr char start_sending = '+';
inline constexpr char say_nothing_comes = '0';
inline constexpr char stop_sending = '-';

struct Settings {
    /// Files in the user's cache. The first that exists is followed.
    std::vector<std::string> records;
    /// Whether this node writes them. One node of a step is enough.
    bool keeps_records = false;
    /// The step's width, if it has a broadcast.
    unsigned nodes = 0;
    /// Where a node receives the broadcast.
    std::string inbox;
    /// On the node that sends it instead, a pipe to the sender.
    int sender = -1;
    /// The job's limit on this node.
    uint64_t memory = UINT64_MAX;

    std::string cache() const;
};

/// What the user's cache says about a start.
struct Recollection {
    std::string record;
    bool expects_broadcast = false;
};

/// It needs nothing of the image, so it can be done while that is being opened.
Recollection recall(const Settings& settings);

/// What the kernel already has of the image when a step takes over a mount.
enum class Cached { nothing, something, this_start };

/// Stands between a FUSE server and the store. It follows the record of an earlier start, as long
/// as this one reads the same, and makes the record for the next.
class Prefetcher {
public:
    Prefetcher(Source source, Settings settings, const Recollection& recollection, Cached cached);

    /// These three are for any thread.
    void read(uint64_t address, std::span<char> out);
    void expect(uint64_t address, uint64_t size) const;
    /// Whether bytes that the job has not asked for may be read on a guess. A node that follows a
    /// broadcast does not go to the store for that.
    bool may_guess(uint64_t address, uint64_t size) const;

    /// When `save` should next be called, as the step may be killed at any time.
    Deadline next_save() const;
    /// Writes the record, if this start has been different enough. A failure goes into `report`.
    void save();
    /// The job has ended on this node.
    void finish();
    /// What was read from where, for the user.
    std::string report();

private:
    using Clock = std::chrono::steady_clock;
    struct Tally {
        std::atomic<uint64_t> bytes = 0;
        std::atomic<Clock::rep> ticks = 0;
    };

    void note(uint64_t address, uint64_t size);
    void tell_sender(char word);

    const Source source_;
    const Settings settings_;
    const Record record_;
    const Cached cached_;
    const Clock::time_point start_ = Clock::now();
    std::atomic<bool> follows_record_ = true;
    Tally from_store_;
    Tally from_broadcast_;

    std::mutex mutex_;
    Record seen_;
    /// How much of that `record_` has.
    uint64_t foreseen_ = 0;
    /// The record's regions of which anything has been read, and their size.
    std::vector<bool> has_reached_;
    uint64_t reached_ = 0;
    uint64_t seen_when_saved_ = 0;
    bool is_sending_ = false;
    std::string outcome_of_save_;

    std::optional<ReadAhead> read_ahead_;
    std::optional<Receiver> receiver_;
};

}  // namespace brolga::parallax::prefetch

#include "parallax/registry/split_download.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <thread>
#include <utility>

#include "base/log.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/resources.hpp"
#include "parallax/registry/connection_count.hpp"
#include "parallax/registry/range_reader.hpp"

// The calling thread streams the blob. Once a request for one byte has shown that the server gives
// ranges, helpers fetch the segments from some way ahead. The caller ends its stream there, and
// passes the segments on in order. Helpers give up easily, because without them the caller streams
// the rest, with all of the client's retries and messages.
namespace brolga::parallax {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Kind = RangeResult::Kind;

constexpr uint64_t max_connections = 8;
/// Each connection needs one and a half segments; the rest is for everything else in the job.
constexpr uint64_t memory_per_connection = 128 << 20;
/// Takes longer to arrive than to ask for.
constexpr size_t segment_bytes = 8 << 20;
/// Less than this is neither progress nor worth waking a thread for.
constexpr size_t step_bytes = 128 << 10;
constexpr int max_failures = 2;
constexpr auto period = 250ms;
constexpr auto least_stall = 2s;

struct Segment {
    uint64_t begin = 0;
    size_t size = 0;
    std::unique_ptr<char[]> data;
    /// These bytes no longer change, and may be read without the lock.
    size_t filled = 0;
    bool has_helper = false;
};

struct Helper {
    std::thread thread;
    std::atomic<bool> cancel = false;
    Clock::time_point last_progress = Clock::time_point::max();
};

/// Ends the caller's own stream.
struct ReachedSegments {};

}  // namespace

class SplitDownloader::Transfer {
public:
    Transfer(SplitDownloader& owner, const Descriptor& blob, const Downloads::Sink& sink,
             const Downloads::Reader& reader)
        : owner_(owner),
          blob_(blob),
          sink_(sink),
          reader_(reader),
          count_(owner.most_connections_) {}
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;

    ~Transfer() {
        {
            const std::lock_guard lock(mutex_);
            stop_helpers();
        }
        for (Helper& helper : helpers_) {
            helper.thread.join();
        }
        if (has_turn_ && !count_.one_is_best()) {
            owner_.turn_is_taken_ = false;
        }
    }

    void run() {
        try {
            owner_.client_.download(
                blob_, 0, [this](std::string_view data) { stream(data); }, reader_.cancel);
        } catch (const ReachedSegments&) {
            pass_segments_on();
            if (delivered_ < blob_.size) {
                log::debug(fmt::format("layer {} goes on with one connection", blob_.digest));
                pause_for(std::chrono::milliseconds(busy_until_.poll_timeout()), &reader_.cancel);
                owner_.client_.download(blob_, delivered_, sink_, reader_.cancel);
            }
        }
    }

private:
    // The caller's thread.

    void stream(std::string_view data) {
        std::unique_lock lock(mutex_);
        if (delivered_ == 0) {
            // A late first byte says nothing about the rate.
            begin_period();
        }
        received_ += data.size();
        adjust();
        if (running_ == 0) {
            segments_.clear();
        }
        const bool is_last =
            !segments_.empty() && segments_.front().begin <= delivered_ + data.size();
        deliver(is_last ? data.substr(0, segments_.front().begin - delivered_) : data, lock);
        if (is_last) {
            throw ReachedSegments();
        }
    }

    /// Until the blob's end, or until no helper is left.
    void pass_segments_on() {
        std::unique_lock lock(mutex_);
        is_streaming_ = false;
        while (delivered_ < blob_.size) {
            if (reader_.cancel || interrupted) {
                throw Cancelled();
            }
            adjust();
            Segment* next = segments_.empty() ? nullptr : &segments_.front();
            const size_t done = next == nullptr ? 0 : delivered_ - next->begin;
            if (next != nullptr && done < next->filled) {
                deliver({next->data.get() + done, std::min(next->filled - done, 8 * step_bytes)},
                        lock);
            } else if (next != nullptr && done == next->size && !next->has_helper) {
                spare_buffers_.push_back(std::move(next->data));
                segments_.pop_front();
                work_changed_.notify_all();
            } else if (running_ == 0) {
                segments_.clear();
                spare_buffers_.clear();
                return;
            } else {
                data_changed_.wait_for(lock, period / 2);
            }
        }
    }

    void deliver(std::string_view data, std::unique_lock<std::mutex>& lock) {
        delivered_ += data.size();
        lock.unlock();
        sink_(data);
        lock.lock();
    }

    void begin_period() {
        period_start_ = Clock::now();
        received_ = 0;
        starved_before_ = reader_.time_starved();
    }

    void adjust() {
        if (const auto now = Clock::now(); now - period_start_ >= period) {
            const unsigned before = count_.wanted();
            ConnectionCount proposal = count_;
            proposal.observe({Seconds(now - period_start_).count(), static_cast<double>(received_),
                              Seconds(reader_.time_starved() - starved_before_).count(),
                              static_cast<double>(blob_.size - delivered_)});
            has_turn_ =
                has_turn_ || (proposal.wanted() > 1 && !owner_.turn_is_taken_.exchange(true));
            count_ = has_turn_ || proposal.wanted() == 1 ? proposal : count_;
            if (count_.wanted() != before) {
                log::debug(
                    fmt::format("connections for layer {}: {}", blob_.digest, count_.wanted()));
                work_changed_.notify_all();
            }
            for (Helper& helper : helpers_) {
                if (helper.last_progress < now - stall_) {
                    helper.cancel = true;
                }
            }
            begin_period();
        }
        while (running_ < wanted_helpers() && !is_stopping_ && (gives_ranges_ || running_ == 0)) {
            start_helper();
        }
    }

    void start_helper() {
        Helper& helper = helpers_.emplace_back();
        try {
            helper.thread = std::thread([this, &helper] { help(helper); });
            ++running_;
        } catch (const std::system_error&) {
            helpers_.pop_back();
            count_.limit(count_.wanted() - 1);
        }
    }

    // Any thread, with the lock.

    unsigned wanted_helpers() const {
        return count_.wanted() == 1 ? 0 : count_.wanted() - (is_streaming_ ? 1 : 0);
    }

    void stop_helpers() {
        is_stopping_ = true;
        for (Helper& helper : helpers_) {
            helper.cancel = true;
        }
        work_changed_.notify_all();
    }

    // The helpers' threads.

    void help(Helper& helper) noexcept {
        std::unique_lock lock(mutex_);
        try {
            RangeReader reader(owner_.client_, blob_);
            RangeResult result = gives_ranges_ ? RangeResult{} : probe(reader, helper, lock);
            for (int failures = 0; result.kind == Kind::answered || result.kind == Kind::failed;) {
                Segment* segment = wait_for_segment(lock);
                if (segment == nullptr) {
                    break;
                }
                const size_t before = segment->filled;
                result = fill(*segment, reader, helper, lock);
                if (segment->filled == segment->size || segment->filled - before >= step_bytes) {
                    failures = 0;
                } else if (++failures == max_failures && result.kind != Kind::refused) {
                    result.kind = Kind::busy;
                }
            }
            retire(result);
        } catch (const std::exception& error) {
            if (!lock) {
                lock.lock();
            }
            retire({Kind::refused, error.what()});
        }
    }

    void retire(const RangeResult& result) {
        if (!is_stopping_ && (result.kind == Kind::busy || result.kind == Kind::refused)) {
            log::debug(fmt::format("using fewer connections: {}", result.reason));
            count_.limit(result.kind == Kind::refused ? 1 : count_.wanted() - 1);
            busy_until_ = Deadline::after(std::max<std::chrono::milliseconds>(
                result.retry_after, std::chrono::milliseconds(busy_until_.poll_timeout())));
        }
        --running_;
        work_changed_.notify_all();
        data_changed_.notify_one();
    }

    /// The caller's stream goes on meanwhile, so a server without ranges costs only this request.
    RangeResult probe(RangeReader& reader, Helper& helper, std::unique_lock<std::mutex>& lock) {
        const auto start = Clock::now();
        const uint64_t offset = std::min(delivered_, blob_.size - 1);
        bool has_byte = false;
        lock.unlock();
        RangeResult result = reader.read(
            offset, offset + 1, [&](std::string_view) { has_byte = true; }, helper.cancel);
        lock.lock();
        gives_ranges_ = has_byte && result.kind == Kind::answered;
        result.kind = gives_ranges_ ? Kind::answered : Kind::refused;
        stall_ = std::max<Clock::duration>(stall_, 4 * (Clock::now() - start));
        planned_ = delivered_ + segment_bytes;
        return result;
    }

    /// The first that needs a helper. Nothing if this helper is no longer wanted.
    Segment* wait_for_segment(std::unique_lock<std::mutex>& lock) {
        for (; !is_stopping_ && running_ <= wanted_helpers(); work_changed_.wait(lock)) {
            const auto unfinished = std::ranges::find_if(segments_, [](const Segment& each) {
                return !each.has_helper && each.filled < each.size;
            });
            if (unfinished != segments_.end()) {
                return &*unfinished;
            }
            if (planned_ < blob_.size && segments_.size() < count_.wanted() * 3 / 2) {
                return &add_segment();
            }
        }
        return nullptr;
    }

    Segment& add_segment() {
        if (spare_buffers_.empty()) {
            spare_buffers_.push_back(std::make_unique_for_overwrite<char[]>(segment_bytes));
        }
        Segment& segment = segments_.emplace_back();
        segment = {planned_, std::min<uint64_t>(segment_bytes, blob_.size - planned_),
                   std::move(spare_buffers_.back())};
        spare_buffers_.pop_back();
        planned_ += segment.size;
        return segment;
    }

    RangeResult fill(Segment& segment, RangeReader& reader, Helper& helper,
                     std::unique_lock<std::mutex>& lock) {
        size_t filled = segment.filled;
        const auto publish = [&] {
            received_ += filled - std::exchange(segment.filled, filled);
            helper.last_progress = Clock::now();
            if (&segment == &segments_.front()) {
                data_changed_.notify_one();
            }
        };
        const auto store = [&](std::string_view data) {
            filled += data.copy(segment.data.get() + filled, data.size());
            if (filled - segment.filled >= step_bytes) {
                const std::lock_guard held(mutex_);
                publish();
            }
        };
        segment.has_helper = true;
        helper.cancel = false;
        helper.last_progress = Clock::now();
        lock.unlock();
        RangeResult result =
            reader.read(segment.begin + filled, segment.begin + segment.size, store, helper.cancel);
        lock.lock();
        publish();
        segment.has_helper = false;
        helper.last_progress = Clock::time_point::max();
        return result;
    }

    SplitDownloader& owner_;
    const Descriptor& blob_;
    const Downloads::Sink& sink_;
    const Downloads::Reader& reader_;

    /// Guards everything below.
    std::mutex mutex_;
    std::condition_variable data_changed_, work_changed_;
    uint64_t delivered_ = 0;
    /// Consecutive, up to `planned_`.
    std::list<Segment> segments_;
    uint64_t planned_ = 0;
    std::vector<std::unique_ptr<char[]>> spare_buffers_;
    std::list<Helper> helpers_;
    unsigned running_ = 0;
    bool has_turn_ = false;
    bool gives_ranges_ = false;
    bool is_streaming_ = true;
    bool is_stopping_ = false;
    Clock::duration stall_ = least_stall;
    Deadline busy_until_ = Deadline::after(0s);

    ConnectionCount count_;
    Clock::time_point period_start_;
    uint64_t received_ = 0;
    Clock::duration starved_before_{};
};

SplitDownloader::SplitDownloader(RegistryClient& client)
    : client_(client),
      most_connections_(std::clamp<uint64_t>(own_cgroup_limits().memory / memory_per_connection, 1,
                                             max_connections)) {}

void SplitDownloader::download(const Descriptor& blob, const Downloads::Sink& sink,
                               const Downloads::Reader& reader) {
    Transfer(*this, blob, sink, reader).run();
}

}  // namespace brolga::parallax

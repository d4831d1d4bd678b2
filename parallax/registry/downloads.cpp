#include "parallax/registry/downloads.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <cstring>
#include <mutex>
#include <thread>

#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"

namespace brolga::parallax {

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t max_layers_at_once = 4;
constexpr size_t buffer_bytes = 4 << 20;
/// libcurl delivers 16 KiB at a time, too little to wake the other threads for.
constexpr size_t chunk_bytes = 256 << 10;
constexpr uint64_t max_spool_bytes = uint64_t{2} << 30;

}  // namespace

struct Downloads::Shared {
    Fetch fetch;
    std::string spool_directory;
    /// Guards this and every download's queue.
    std::mutex mutex;
    std::condition_variable changed;
    /// The converter has had to wait for the network, and still does.
    bool starved = false;
};

/// The bytes in `chunks_` always come before those in the spool.
class Downloads::Download : public ByteStream {
public:
    Download(Shared& shared, Descriptor layer) : shared_(shared), layer_(std::move(layer)) {
        thread_ = std::thread([this] { run(); });
    }

    ~Download() override {
        Download::interrupt();
        thread_.join();
    }

    const std::string& digest() const { return layer_.digest; }

    void interrupt() noexcept override {
        const std::lock_guard lock(shared_.mutex);
        cancel_ = true;
        shared_.changed.notify_all();
    }

    size_t read(char* buffer, size_t size) override {
        std::unique_lock lock(shared_.mutex);
        being_read_ = true;
        const auto ready = [&] { return !chunks_.empty() || in_spool() || ended_ || cancel_; };
        waiting_since_ = Clock::now();
        if (!shared_.changed.wait_for(lock, std::chrono::milliseconds(5), ready)) {
            shared_.starved = true;
            shared_.changed.notify_all();
            shared_.changed.wait(lock, ready);
            starved_until_ = Clock::now() + std::chrono::milliseconds(20);
        }
        const auto now = Clock::now();
        time_starved_ += now - waiting_since_.value_or(now);
        waiting_since_.reset();
        shared_.starved = now < starved_until_;
        if (cancel_) {
            throw Cancelled();
        }
        if (!chunks_.empty()) {
            return read_memory(buffer, size);
        }
        if (in_spool()) {
            return read_spool(buffer, size, lock);
        }
        if (failure_) {
            std::rethrow_exception(failure_);
        }
        return 0;
    }

private:
    Clock::duration time_starved() {
        const std::lock_guard lock(shared_.mutex);
        const auto now = Clock::now();
        return time_starved_ + (now - waiting_since_.value_or(now));
    }

    bool in_spool() const { return spool_read_ < spool_written_; }

    size_t read_memory(char* buffer, size_t size) {
        const size_t count = chunks_.front().copy(buffer, size, front_read_);
        front_read_ += count;
        if (front_read_ == chunks_.front().size()) {
            buffered_ -= std::exchange(front_read_, 0);
            chunks_.pop_front();
            shared_.changed.notify_all();
        }
        return count;
    }

    size_t read_spool(char* buffer, size_t size, std::unique_lock<std::mutex>& lock) {
        const size_t wanted = std::min<uint64_t>(size, spool_written_ - spool_read_);
        lock.unlock();
        const ssize_t count = TEMP_FAILURE_RETRY(pread(spool_.get(), buffer, wanted, spool_read_));
        if (count <= 0) {
            throw SystemError("cannot read back a downloaded layer", count < 0 ? errno : EIO);
        }
        lock.lock();
        spool_read_ += count;
        shared_.changed.notify_all();
        return count;
    }

    void gather(std::string_view data) {
        if (gathered_.size() + data.size() > chunk_bytes) {
            write(std::exchange(gathered_, {}));
        }
        gathered_.reserve(chunk_bytes);
        gathered_ += data;
    }

    void write(std::string chunk) {
        std::string_view data = chunk;
        std::unique_lock lock(shared_.mutex);
        const auto fits = [&] { return !in_spool() && buffered_ < buffer_bytes; };
        const auto may_spool = [&] {
            return spool_usable_ && !being_read_ && shared_.starved &&
                   spool_written_ < max_spool_bytes;
        };
        while (!data.empty()) {
            shared_.changed.wait(lock, [&] { return cancel_ || fits() || may_spool(); });
            if (cancel_) {
                throw Cancelled();
            }
            size_t taken = data.size();
            if (fits()) {
                chunk.erase(0, chunk.size() - taken);
                chunks_.push_back(std::exchange(chunk, {}));
                buffered_ += taken;
            } else {
                lock.unlock();
                taken = write_spool(data);
                lock.lock();
                spool_written_ += taken;
                spool_usable_ = taken > 0;
            }
            data.remove_prefix(taken);
            shared_.changed.notify_all();
        }
    }

    /// Gives 0 if there is no room; the download then simply waits for its turn.
    size_t write_spool(std::string_view data) {
        try {
            if (!spool_) {
                spool_ = make_nameless_file(shared_.spool_directory);
            }
        } catch (const SystemError&) {
            return 0;
        }
        return std::max<ssize_t>(pwrite(spool_.get(), data.data(), data.size(), spool_written_), 0);
    }

    void run() noexcept {
        // libcurl leaves SIGPIPE alone when it is told that there are threads.
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, nullptr);
        std::exception_ptr failure;
        try {
            shared_.fetch(layer_, [this](std::string_view data) { gather(data); },
                          {cancel_, [this] { return time_starved(); }});
            write(std::move(gathered_));
        } catch (...) {
            failure = std::current_exception();
        }
        const std::lock_guard lock(shared_.mutex);
        failure_ = failure;
        ended_ = true;
        shared_.changed.notify_all();
    }

    Shared& shared_;
    const Descriptor layer_;
    /// The downloading thread's own.
    std::string gathered_;
    std::deque<std::string> chunks_;
    size_t buffered_ = 0;
    size_t front_read_ = 0;
    Fd spool_;
    uint64_t spool_written_ = 0;
    uint64_t spool_read_ = 0;
    bool spool_usable_ = true;
    bool being_read_ = false;
    Clock::time_point starved_until_;
    std::optional<Clock::time_point> waiting_since_;
    Clock::duration time_starved_{};
    bool ended_ = false;
    std::exception_ptr failure_;
    std::atomic<bool> cancel_{false};
    std::thread thread_;
};

Downloads::Downloads(Fetch fetch, const std::vector<Descriptor>& expected,
                     std::string spool_directory)
    : shared_(std::make_unique<Shared>()), waiting_(expected.begin(), expected.end()) {
    shared_->fetch = std::move(fetch);
    shared_->spool_directory = std::move(spool_directory);
}

Downloads::~Downloads() {
    // All at once, so that their connections close side by side.
    for (const auto& download : started_) {
        download->interrupt();
    }
}

std::unique_ptr<ByteStream> Downloads::open(const Descriptor& layer) {
    while (started_.size() < max_layers_at_once && !waiting_.empty()) {
        started_.push_back(std::make_unique<Download>(*shared_, waiting_.front()));
        waiting_.pop_front();
    }
    if (started_.empty() || started_.front()->digest() != layer.digest) {
        return std::make_unique<Download>(*shared_, layer);
    }
    std::unique_ptr<ByteStream> next = std::move(started_.front());
    started_.pop_front();
    return next;
}

}  // namespace brolga::parallax

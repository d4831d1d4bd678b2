#include "parallax/layers/read_ahead.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/fd.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/local_disk.hpp"
#include "parallax/common/resources.hpp"

namespace brolga::parallax {

namespace {

constexpr uint64_t max_spool_bytes = uint64_t{8} << 30;
/// A layer that has ended holds only a descriptor, until its turn.
constexpr size_t max_started_layers = 64;
/// Stays in a core's cache on its way to the parser.
constexpr size_t read_back_size = 256 << 10;

Fd open_spool(const std::string& directory) {
    return Fd(open(directory.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600));
}

}  // namespace

ReadAheadLimits read_ahead_limits(const ConvertSettings& settings, const std::string& directory,
                                  uint64_t download_bytes) {
    const unsigned in_flight = (compressing_threads(settings) + 2) / 4;
    const Fd probe = in_flight > 1 ? open_spool(directory) : Fd();
    struct statfs filesystem {};
    // Over a network, spooling would take more time from the image than it saves.
    if (!probe || fstatfs(probe.get(), &filesystem) != 0 || !is_on_local_filesystem(probe.get())) {
        return {};
    }
    // The image may be going to the same filesystem, and uncompressed.
    uint64_t free = filesystem.f_bavail * filesystem.f_bsize;
    free -= 4 * std::min(free / 4, download_bytes);
    uint64_t bytes = std::min(max_spool_bytes, free / 4);
    if (filesystem.f_type == TMPFS_MAGIC) {
        bytes = std::min(bytes, own_cgroup_limits().memory / 8);
    }
    if (rlimit file_size{}; getrlimit(RLIMIT_FSIZE, &file_size) == 0) {
        bytes = std::min<uint64_t>(bytes, file_size.rlim_cur);
    }
    return bytes == 0 ? ReadAheadLimits{} : ReadAheadLimits{in_flight - 1, directory, bytes};
}

struct ReadAhead::Shared {
    explicit Shared(ReadAheadLimits given) : limits(std::move(given)), room(limits.bytes) {}

    const ReadAheadLimits limits;
    /// Guards `room`, and the streams' state.
    std::mutex mutex;
    std::condition_variable changed;
    uint64_t room;
};

/// A thread copies the layer to a spool until the converter has caught up with it. From then on
/// the converter reads the layer directly.
class ReadAhead::EarlyStream final : public TarStream {
public:
    EarlyStream(Shared& shared, const Layer& layer)
        : shared_(shared), stream_(std::make_unique<LayerStream>(layer)) {
        workers_.emplace([this] { stop(); }).start("spool", [this] { run(); });
    }

    ~EarlyStream() override {
        workers_.reset();
        spool_.reset();
        change([this] { shared_.room += reserved_; });
    }

    void stop() {
        change([this] { stopped_ = true; });
    }
    /// It needs no more threads or buffers.
    bool has_ended() const { return ended_; }
    uint64_t blob_bytes() const override { return blob_bytes_; }

    std::string_view next(const ProgressCheck& check_progress) override {
        check_progress();
        if (const uint64_t spooled = wait_for_spool(check_progress); spooled > 0) {
            buffer_.resize(std::min<uint64_t>(spooled, read_back_size));
            constexpr std::string_view name = "a layer's temporary copy";
            if (read_up_to(spool_.get(), read_, buffer_.data(), buffer_.size(), name) <
                buffer_.size()) {
                throw Error(std::string(name) + " is cut short");
            }
            read_ += buffer_.size();
            return buffer_;
        }
        if (failure_) {
            std::rethrow_exception(failure_);
        }
        if (!unspooled_.empty()) {
            return std::exchange(unspooled_, {});
        }
        return ended_ ? std::string_view() : pull(check_progress);
    }

private:
    template <typename Action>
    void change(Action action) {
        const std::lock_guard lock(shared_.mutex);
        action();
        shared_.changed.notify_all();
    }

    /// The unread bytes in the spool; 0 only once the thread has let go of the layer.
    uint64_t wait_for_spool(const ProgressCheck& check_progress) {
        std::unique_lock lock(shared_.mutex);
        if (read_ == written_ && !std::exchange(caught_up_, true)) {
            shared_.changed.notify_all();
        }
        const auto ready = [this] { return read_ < written_ || let_go_; };
        while (!shared_.changed.wait_for(lock, progress_interval, ready)) {
            lock.unlock();
            check_progress();
            lock.lock();
        }
        return written_ - read_;
    }

    std::string_view pull(const ProgressCheck& check_progress) {
        const std::string_view chunk = stream_->next(check_progress);
        blob_bytes_ = stream_->blob_bytes();
        return chunk;
    }

    void run() {
        try {
            const ProgressCheck check_progress = [this] {
                if (stopped_) {
                    throw Cancelled();
                }
            };
            spool_ = open_spool(shared_.limits.directory);
            do {
                unspooled_ = pull(check_progress);
            } while (!unspooled_.empty() && spool(unspooled_));
            if (unspooled_.empty()) {
                stream_.reset();
                ended_ = true;
            }
        } catch (...) {
            // It is for the converter to meet, after the bytes that came before it.
            failure_ = std::current_exception();
        }
        change([this] { let_go_ = true; });
    }

    /// Waits for room. False if the chunk is to be handed over instead; a full disk is no failure.
    bool spool(std::string_view chunk) {
        std::unique_lock lock(shared_.mutex);
        const auto unwanted = [this] { return caught_up_ || stopped_; };
        shared_.changed.wait(lock, [&] { return unwanted() || shared_.room >= chunk.size(); });
        if (unwanted()) {
            return false;
        }
        shared_.room -= chunk.size();
        reserved_ += chunk.size();
        lock.unlock();
        const ssize_t count =
            pwrite(spool_.get(), chunk.data(), chunk.size(), static_cast<off_t>(written_));
        if (std::cmp_not_equal(count, chunk.size())) {
            return false;
        }
        change([&] { written_ += chunk.size(); });
        return true;
    }

    Shared& shared_;
    std::atomic<uint64_t> blob_bytes_ = 0;
    std::atomic<bool> stopped_ = false;
    std::atomic<bool> ended_ = false;
    Fd spool_;
    std::string buffer_;

    // Under the mutex.
    uint64_t reserved_ = 0;
    uint64_t written_ = 0;
    uint64_t read_ = 0;
    bool caught_up_ = false;
    bool let_go_ = false;

    // The thread's until `let_go_`, and then the converter's.
    std::unique_ptr<LayerStream> stream_;
    std::string_view unspooled_;
    std::exception_ptr failure_;

    std::optional<ThreadGroup> workers_;
};

ReadAhead::ReadAhead(std::deque<const Layer*> layers, ReadAheadLimits limits)
    : shared_(std::make_unique<Shared>(std::move(limits))), waiting_(std::move(layers)) {}

ReadAhead::~ReadAhead() {
    // All at once, as each may take a moment to notice.
    for (const auto& stream : started_) {
        stream->stop();
    }
}

std::unique_ptr<TarStream> ReadAhead::next_layer() {
    std::unique_ptr<TarStream> stream;
    if (started_.empty()) {
        stream = std::make_unique<LayerStream>(*waiting_.front());
        waiting_.pop_front();
    } else {
        stream = std::move(started_.front());
        started_.pop_front();
    }
    top_up();
    return stream;
}

void ReadAhead::top_up() {
    size_t running = std::count_if(started_.begin(), started_.end(),
                                   [](const auto& stream) { return !stream->has_ended(); });
    while (!waiting_.empty() && running++ < shared_->limits.layers &&
           started_.size() < max_started_layers) {
        started_.push_back(std::make_unique<EarlyStream>(*shared_, *waiting_.front()));
        waiting_.pop_front();
    }
}

}  // namespace brolga::parallax

#include "parallax/fuse/session.hpp"

#include <fmt/core.h>
#include <sys/uio.h>

#include <array>
#include <csignal>
#include <cstring>
#include <system_error>

#include "base/text.hpp"

namespace brolga::parallax::fuse {

namespace {

constexpr size_t max_reports = 3;
/// Ends a thread's wait for a request, and is ignored otherwise.
constexpr int wake_signal = SIGURG;

void let_wake() {
    sigset_t wake;
    sigemptyset(&wake);
    sigaddset(&wake, wake_signal);
    pthread_sigmask(SIG_UNBLOCK, &wake, nullptr);
}

}  // namespace

Error damage(const std::string& image, const BadInput& fault) {
    return Error(fmt::format("the image {} is damaged: {}", quote(image), fault.what()),
                 "copy or pull it again; \"brolga verify\" checks a store");
}

Session::Session(Filesystem& filesystem, std::string image, int device, unsigned max_threads)
    : filesystem_(filesystem),
      image_(std::move(image)),
      device_(device),
      max_threads_(max_threads) {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    sigaction(wake_signal, &action, nullptr);
    const std::lock_guard lock(mutex_);
    threads_.emplace_back([this] { work(); });
}

Session::~Session() {
    std::unique_lock lock(mutex_);
    is_ending_ = true;
    lock.unlock();
    // Again and again, as a thread may be just about to wait.
    while (working_ > 0) {
        for (std::thread& thread : threads_) {
            pthread_kill(thread.native_handle(), wake_signal);
        }
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    for (std::thread& thread : threads_) {
        thread.join();
    }
}

void Session::work() noexcept {
    ++working_;
    let_wake();
    std::array<char, 2 * FUSE_MIN_READ_BUFFER> request{};
    const auto room = std::make_unique_for_overwrite<char[]>(max_read_size);
    fuse_in_header header{};
    std::vector<iovec> pieces;
    const Answer answer = [&](int error, std::span<const std::string_view> parts) {
        fuse_out_header out{.len = sizeof out, .error = -error, .unique = header.unique};
        pieces.assign({{&out, sizeof out}});
        for (const std::string_view part : parts) {
            pieces.push_back({const_cast<char*>(part.data()), part.size()});
            out.len += part.size();
        }
        // It fails if the request has been withdrawn, and then nobody waits for it.
        [[maybe_unused]] const ssize_t sent =
            writev(device_, pieces.data(), static_cast<int>(pieces.size()));
    };
    while (!is_ending_) {
        ++listening_;
        const ssize_t size = read(device_, request.data(), request.size());
        const bool was_last = --listening_ == 0;
        if (size < static_cast<ssize_t>(sizeof header)) {
            if (errno == EINTR || errno == ENOENT) {
                continue;
            }
            [[maybe_unused]] const ssize_t told = write(end_.write.get(), "", 1);
            break;
        }
        std::memcpy(&header, request.data(), sizeof header);
        if (was_last) {
            add_thread();
        }
        try {
            filesystem_.handle(header, {request.data() + sizeof header, size - sizeof header},
                               {room.get(), max_read_size}, answer);
        } catch (const BadInput& fault) {
            report(damage(image_, fault));
            answer(EIO, {});
        } catch (const std::exception& fault) {
            report(fault);
            answer(EIO, {});
        }
    }
    --working_;
}

void Session::add_thread() {
    const std::lock_guard lock(mutex_);
    try {
        if (!is_ending_ && threads_.size() < max_threads_) {
            threads_.emplace_back([this] { work(); });
        }
    } catch (const std::system_error&) {
        max_threads_ = 0;  // the job may have no more; those that exist will do
    }
}

void Session::report(const std::exception& fault) {
    const std::lock_guard lock(mutex_);
    if (reported_.size() < max_reports && reported_.insert(fault.what()).second) {
        dprintf(STDOUT_FILENO, "%s", describe(fault).c_str());
    }
}

}  // namespace brolga::parallax::fuse

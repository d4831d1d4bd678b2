#include "parallax/fuse/server.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <system_error>
#include <thread>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/resources.hpp"
#include "parallax/fuse/filesystem.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax::fuse {

namespace {

constexpr size_t max_reports = 3;

Error damage(const std::string& image, const BadInput& fault) {
    return Error(fmt::format("the image {} is damaged: {}", quote(image), fault.what()),
                 "copy or pull it again; \"brolga verify\" checks a store");
}

struct Allowance {
    unsigned cpus = 1;
    size_t cache_bytes = 0;
};

/// The server's memory counts against the job's limit.
Allowance find_allowance() {
    const CgroupLimits limits = own_cgroup_limits();
    const uint64_t cpus = std::min(allowed_cpus(), limits.cpus);
    return {static_cast<unsigned>(std::clamp<uint64_t>(cpus, 1, 16)),
            std::clamp<uint64_t>(limits.memory / 16, 4 << 20, 32 << 20)};
}

/// Takes requests from the kernel, on threads that start as they are needed.
class Session {
public:
    Session(Filesystem& filesystem, std::string image, unsigned max_threads)
        : filesystem_(filesystem), image_(std::move(image)), max_threads_(max_threads) {}

    void run(const std::string& target) {
        const std::string options = fmt::format("fd={},rootmode=40000,user_id={},group_id={}",
                                                device_.get(), getuid(), getgid());
        if (mount("brolga", target.c_str(), "fuse.brolga", MS_RDONLY | MS_NOSUID | MS_NODEV,
                  options.c_str()) != 0) {
            throw SystemError("cannot mount on " + quote(target));
        }
        work();
        std::unique_lock lock(mutex_);
        ending_ = true;
        lock.unlock();
        for (std::thread& thread : threads_) {
            thread.join();
        }
    }

private:
    void work() noexcept {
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
                writev(device_.get(), pieces.data(), static_cast<int>(pieces.size()));
        };
        while (true) {
            ++listening_;
            const ssize_t size = read(device_.get(), request.data(), request.size());
            const bool was_last = --listening_ == 0;
            if (size < static_cast<ssize_t>(sizeof header)) {
                if (errno == EINTR || errno == ENOENT) {
                    continue;
                }
                return;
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
    }

    void add_thread() {
        const std::lock_guard lock(mutex_);
        try {
            if (!ending_ && threads_.size() + 1 < max_threads_) {
                threads_.emplace_back([this] { work(); });
            }
        } catch (const std::system_error&) {
            max_threads_ = 0;  // the job may have no more; those that exist will do
        }
    }

    void report(const std::exception& fault) {
        const std::lock_guard lock(mutex_);
        if (reported_.size() < max_reports && reported_.insert(fault.what()).second) {
            dprintf(STDOUT_FILENO, "%s", describe(fault).c_str());
        }
    }

    Filesystem& filesystem_;
    const std::string image_;
    const Fd device_ = open_file("/dev/fuse", O_RDWR);
    std::atomic<unsigned> listening_ = 0;
    std::mutex mutex_;
    unsigned max_threads_;
    std::vector<std::thread> threads_;
    bool ending_ = false;
    std::set<std::string> reported_;
};

}  // namespace

void serve(const std::string& image, uint64_t offset, const std::string& target, bool is_stored,
           const std::string& bytecode) {
    try {
        const Allowance allowance = find_allowance();
        Volume volume(image, offset, is_stored);
        Filesystem filesystem(volume, allowance.cache_bytes, allowance.cpus,
                              attach_bytecode(volume, bytecode));
        // Threads also wait for the store, so there are more of them than CPUs.
        Session(filesystem, image, 2 * allowance.cpus + 2).run(target);
    } catch (const BadInput& fault) {
        throw damage(image, fault);
    }
}

}  // namespace brolga::parallax::fuse

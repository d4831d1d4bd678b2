#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/fuse/filesystem.hpp"

namespace brolga::parallax::fuse {

/// What the user is told of a fault in the image file `image`.
Error damage(const std::string& image, const BadInput& fault);

/// Takes requests from the kernel, on threads that start as they are needed. A request that meets
/// damage fails with EIO, and the first few causes go to stdout.
class Session {
public:
    /// Starts to serve the connection of the FUSE `device`.
    Session(Filesystem& filesystem, std::string image, int device, unsigned max_threads);
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    /// Answers the requests that have been taken, and leaves the rest with the kernel.
    ~Session();

    /// Becomes readable when the filesystem has been unmounted.
    int end_fd() const { return end_.read.get(); }

private:
    void work() noexcept;
    void add_thread();
    void report(const std::exception& fault);

    Filesystem& filesystem_;
    const std::string image_;
    const int device_;
    const Pipe end_ = make_pipe();
    std::atomic<unsigned> listening_ = 0;
    std::atomic<unsigned> working_ = 0;
    std::atomic<bool> is_ending_ = false;
    std::mutex mutex_;
    unsigned max_threads_;
    std::vector<std::thread> threads_;
    std::set<std::string> reported_;
};

}  // namespace brolga::parallax::fuse

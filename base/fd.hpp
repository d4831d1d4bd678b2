#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/deadline.hpp"

namespace brolga {

/// Owns a file descriptor. Everything here opens descriptors close-on-exec.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(other.release()) {}
    Fd& operator=(Fd&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~Fd() { reset(); }

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }
    int release() { return std::exchange(fd_, -1); }
    void reset(int fd = -1) {
        if (fd_ >= 0) {
            const int saved = errno;
            close(fd_);
            errno = saved;
        }
        fd_ = fd;
    }

private:
    int fd_ = -1;
};

struct Pipe {
    Fd read;
    Fd write;
};

Fd open_file(const std::string& path, int flags, mode_t mode = 0666);
Pipe make_pipe();
/// A nameless file in memory that holds `contents`, positioned at its start.
Fd make_memory_file(std::string_view contents = {});

/// Writes everything; `name` is what an error calls the destination.
void write_all(int fd, std::string_view data, std::string_view name);
/// Reads to the end, and refuses more than `limit` bytes.
std::string read_all(int fd, size_t limit, std::string_view name);
/// The last `limit` bytes of a seekable file, whatever its position.
std::string read_tail(int fd, size_t limit);

std::string read_file(const std::string& path, size_t limit);
/// Nothing if the file is absent; any other failure throws.
std::optional<std::string> read_file_if_exists(const std::string& path, size_t limit);
/// Writes in place. For files that others may be reading, use AtomicFile.
void write_file(const std::string& path, std::string_view contents, mode_t mode = 0666);

/// The index of the first of `fds` that is readable or closed, or nothing at the deadline.
/// Negative descriptors are skipped.
std::optional<size_t> wait_readable(const std::vector<int>& fds, Deadline deadline);

/// Opens `path` as if `root` were "/": no link or ".." leads outside. An empty Fd, with errno set,
/// on failure.
Fd open_in_root(int root, const std::string& path, int flags, mode_t mode = 0);
/// `mkdir -p` under the same rule; gives the directory, opened with O_PATH.
Fd make_directories_in_root(int root, const std::string& path, mode_t mode = 0755);

}  // namespace brolga

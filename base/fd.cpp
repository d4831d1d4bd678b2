#include "base/fd.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga {

Fd open_file(const std::string& path, int flags, mode_t mode) {
    Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
    if (!fd) {
        throw SystemError("cannot open " + quote(path));
    }
    return fd;
}

Pipe make_pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw SystemError("cannot make a pipe");
    }
    return {Fd(ends[0]), Fd(ends[1])};
}

Fd make_memory_file(std::string_view contents) {
    Fd fd(memfd_create("brolga", MFD_CLOEXEC));
    if (!fd) {
        throw SystemError("cannot make a file in memory");
    }
    write_all(fd.get(), contents, "a file in memory");
    lseek(fd.get(), 0, SEEK_SET);
    return fd;
}

void write_all(int fd, std::string_view data, std::string_view name) {
    while (!data.empty()) {
        const ssize_t written = TEMP_FAILURE_RETRY(write(fd, data.data(), data.size()));
        if (written < 0) {
            throw SystemError(fmt::format("cannot write to {}", name));
        }
        data.remove_prefix(written);
    }
}

std::string read_all(int fd, size_t limit, std::string_view name) {
    std::string data;
    std::array<char, 16384> buffer;
    while (true) {
        const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
        if (count < 0) {
            throw SystemError(fmt::format("cannot read {}", name));
        }
        if (count == 0) {
            return data;
        }
        if (data.size() + count > limit) {
            throw Error(fmt::format("{} is larger than the limit of {} bytes", name, limit));
        }
        data.append(buffer.data(), count);
    }
}

std::string read_tail(int fd, size_t limit) {
    struct stat status {};
    if (fstat(fd, &status) != 0) {
        return {};
    }
    std::string data(std::min<size_t>(limit, status.st_size), '\0');
    const ssize_t count = pread(fd, data.data(), data.size(), status.st_size - data.size());
    data.resize(std::max<ssize_t>(count, 0));
    return data;
}

std::string read_file(const std::string& path, size_t limit) {
    return read_all(open_file(path, O_RDONLY).get(), limit, quote(path));
}

std::optional<std::string> read_file_if_exists(const std::string& path, size_t limit) {
    const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (fd) {
        return read_all(fd.get(), limit, quote(path));
    }
    if (errno == ENOENT || errno == ENOTDIR) {
        return std::nullopt;
    }
    throw SystemError("cannot open " + quote(path));
}

void write_file(const std::string& path, std::string_view contents, mode_t mode) {
    write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, mode).get(), contents, quote(path));
}

std::optional<size_t> wait_readable(const std::vector<int>& fds, Deadline deadline) {
    std::vector<pollfd> watched;
    watched.reserve(fds.size());
    for (const int fd : fds) {
        watched.push_back({fd, POLLIN, 0});
    }
    if (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), deadline.poll_timeout())) < 0) {
        throw SystemError("cannot wait for an event");
    }
    for (size_t index = 0; index < watched.size(); ++index) {
        if (watched[index].revents != 0) {
            return index;
        }
    }
    return std::nullopt;
}

Fd open_in_root(int root, const std::string& path, int flags, mode_t mode) {
    open_how how{};
    how.flags = static_cast<unsigned>(flags | O_CLOEXEC);
    how.mode = (flags & O_CREAT) != 0 ? mode : 0;
    how.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
    // The kernel answers EAGAIN if any mount or rename on the machine raced with a "..".
    long fd = -1;
    for (int attempt = 0; attempt < 100; ++attempt) {
        fd = syscall(SYS_openat2, root, path.c_str(), &how, sizeof how);
        if (fd >= 0 || (errno != EAGAIN && errno != EINTR)) {
            break;
        }
    }
    return Fd(static_cast<int>(fd));
}

Fd make_directories_in_root(int root, const std::string& path, mode_t mode) {
    Fd directory = open_in_root(root, "/", O_PATH | O_DIRECTORY);
    std::string reached;
    for (const std::string& name : split(path, '/')) {
        reached += "/" + name;
        Fd next = open_in_root(root, reached, O_PATH | O_DIRECTORY);
        if (!next && errno == ENOENT && mkdirat(directory.get(), name.c_str(), mode) == 0) {
            next = open_in_root(root, reached, O_PATH | O_DIRECTORY);
        }
        if (!next) {
            throw SystemError("cannot make the directory " + quote(path));
        }
        directory = std::move(next);
    }
    return directory;
}

}  // namespace brolga

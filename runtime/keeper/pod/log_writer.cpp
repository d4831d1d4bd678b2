#include "runtime/keeper/pod/log_writer.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cstdio>

#include "base/error.hpp"
#include "base/log.hpp"
#include "join/protocol.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

constexpr size_t tail_size = 4000;

class Copier {
public:
    explicit Copier(std::string path) : path_(std::move(path)) { reopen(); }

    void run(int input, int control) {
        while (true) {
            const auto event = wait_readable({control, input}, Deadline::after(1h));
            if (!event) {
                // So that "brolga gc" does not take a quiet container's log for an old one.
                futimens(file_.get(), nullptr);
            } else if (event == 1) {
                if (copy(input) <= 0) {
                    return;
                }
            } else if (wire::receive(control, Deadline::after(5s))) {
                copy_pending(input);
                wire::send(control, {tail_});
            } else {
                return;
            }
        }
    }

private:
    void reopen() {
        file_.reset(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC,
                         S_IRUSR | S_IWUSR));
        size_ = std::max<off_t>(lseek(file_.get(), 0, SEEK_END), 0);
    }

    /// What cannot be written, as on a full disk, is dropped: the container must not wait for it.
    ssize_t copy(int input) {
        std::array<char, 1 << 16> buffer{};
        const ssize_t count = read(input, buffer.data(), buffer.size());
        if (count <= 0) {
            return count;
        }
        if (size_ + count > pod_log_limit) {
            std::rename(path_.c_str(), earlier_pod_log(path_).c_str());
            reopen();
        }
        if (size_ + count <= pod_log_limit) {
            size_ += std::max<ssize_t>(write(file_.get(), buffer.data(), count), 0);
        }
        tail_.append(buffer.data(), count);
        tail_.erase(0, tail_.size() - std::min(tail_.size(), tail_size));
        return count;
    }

    /// Only what is there now, as the container may never stop writing.
    void copy_pending(int input) {
        int pending = 0;
        ioctl(input, FIONREAD, &pending);
        for (ssize_t left = pending, count = 1; left > 0 && count > 0; left -= count) {
            count = copy(input);
        }
    }

    std::string path_;
    Fd file_;
    off_t size_ = 0;
    std::string tail_;
};

}  // namespace

LogWriter::LogWriter(const std::string& directory, const PodLog& log) {
    std::string path;
    try {
        path = make_pod_log(directory, log);
    } catch (const Error& error) {
        log::warn(fmt::format(
            "the output of {} will not be kept: {}; BROLGA_LOG_DIR chooses another place",
            log.container, error.what()));
    }
    Pipe pipe = make_pipe();
    join::SocketPair sockets = join::make_socket_pair();
    process_ = fork_process([&] {
        // Containers and steps end when the keeper closes its descriptors, so we must hold none.
        dup2(pipe.read.get(), STDIN_FILENO);
        dup2(sockets.theirs.get(), STDOUT_FILENO);
        dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
        syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
        Copier(path).run(STDIN_FILENO, STDOUT_FILENO);
        return 0;
    });
    input_ = std::move(pipe.write);
    control_ = std::move(sockets.ours);
}

std::string LogWriter::flush() const {
    wire::send(control_.get(), {"flush"});
    const auto answer = wire::receive(control_.get(), Deadline::after(5s));
    return answer ? answer->words[0] : "";
}

}  // namespace brolga::runtime

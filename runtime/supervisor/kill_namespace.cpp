#include "runtime/supervisor/kill_namespace.hpp"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/keeper/process/namespaces.hpp"

namespace brolga::runtime {

namespace {

ino_t identity(int fd) {
    struct stat status {};
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

bool is_below(const std::string& pid, ino_t wanted, ino_t ours) {
    Fd level(open(("/proc/" + pid + "/ns/user").c_str(), O_RDONLY | O_CLOEXEC));
    for (; level && identity(level.get()) != ours; level.reset(ioctl(level.get(), NS_GET_PARENT))) {
        if (identity(level.get()) == wanted) {
            return true;
        }
    }
    return false;
}

}  // namespace

bool kill_namespace(int user_namespace, Deadline deadline) {
    const ino_t wanted = identity(user_namespace);
    const ino_t ours = identity(open_namespace(getpid(), "user").get());
    // Again until a pass finds nobody, as a process may fork while the others are being killed.
    while (!deadline.passed()) {
        std::vector<Fd> killed;
        for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
            const std::string name = entry.path().filename();
            const auto pid = parse_number<pid_t>(name);
            if (!pid || !is_below(name, wanted, ours)) {
                continue;
            }
            // The second look makes sure that the descriptor is for the process that we saw.
            Fd process = open_process(*pid);
            if (process && is_below(name, wanted, ours) &&
                !wait_readable({process.get()}, Deadline::after({}))) {
                syscall(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0);
                killed.push_back(std::move(process));
            }
        }
        if (killed.empty()) {
            return true;
        }
        for (const Fd& process : killed) {
            wait_readable({process.get()}, deadline);
        }
    }
    return false;
}

}  // namespace brolga::runtime

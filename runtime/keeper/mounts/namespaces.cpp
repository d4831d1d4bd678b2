#include "runtime/keeper/mounts/namespaces.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/keeper/mounts/memory_limit.hpp"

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

/// crun refuses a host that has controllers in both kinds of cgroup, although it makes no cgroup
/// for us. Without the second kind in view, it sees a plain version 1 host.
void hide_hybrid_cgroups() {
    if (access("/sys/fs/cgroup/unified/cgroup.controllers", F_OK) == 0) {
        mount("tmpfs", "/sys/fs/cgroup/unified", "tmpfs", MS_RDONLY, nullptr);
    }
}

}  // namespace

void isolate() {
    const uid_t uid = geteuid();
    const gid_t gid = getegid();
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) {
        throw SystemError("cannot make a user namespace", errno,
                          "an admin must allow unprivileged user namespaces; \"brolga doctor\" "
                          "says how");
    }
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", fmt::format("0 {} 1", uid));
    write_file("/proc/self/gid_map", fmt::format("0 {} 1", gid));
    // As a slave, we still see what the host mounts later, such as autofs.
    if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
        throw SystemError("cannot make mounts private");
    }
    hide_hybrid_cgroups();
}

std::string make_private_directory() {
    // A write that does not fit then fails, where the kernel would kill the step for memory.
    const auto room = room_for_files();
    const std::string options = room ? fmt::format("mode=700,size={}", *room) : "mode=700";
    // Any directory will do that holds nothing a job needs. Its path must be short: Podman limits
    // that of its state to 50 characters.
    for (const char* path : {"/run/brolga", "/run/lock", "/var/empty", "/media", "/srv", "/mnt"}) {
        std::error_code absent;
        const bool unused =
            std::string_view(path).starts_with("/run/") || std::filesystem::is_empty(path, absent);
        if (unused && mount("brolga", path, "tmpfs", MS_NOSUID | MS_NODEV, options.c_str()) == 0) {
            return path;
        }
    }
    throw Error("there is no directory on which to mount the container's private files",
                "an admin can make one: mkdir /run/brolga");
}

Fd open_namespace(pid_t pid, const std::string& kind) {
    return open_file(fmt::format("/proc/{}/ns/{}", pid, kind), O_RDONLY);
}

void enter_namespace(int fd) {
    if (setns(fd, 0) != 0) {
        throw SystemError("cannot enter the container");
    }
}

void kill_namespace(int user_namespace, Deadline deadline) {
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
            return;
        }
        for (const Fd& process : killed) {
            wait_readable({process.get()}, deadline);
        }
    }
}

}  // namespace brolga::runtime

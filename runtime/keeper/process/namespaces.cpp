#include "runtime/keeper/process/namespaces.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include <filesystem>

#include "base/error.hpp"
#include "runtime/keeper/process/memory_limit.hpp"

namespace brolga::runtime {

namespace {

/// crun refuses a host that has controllers in both kinds of cgroup, although it makes no cgroup
/// for us. Without the second kind in view, it sees a plain version 1 host.
void hide_hybrid_cgroups() {
    if (access("/sys/fs/cgroup/unified/cgroup.controllers", F_OK) == 0) {
        mount("tmpfs", "/sys/fs/cgroup/unified", "tmpfs", MS_RDONLY, nullptr);
    }
}

/// crun and runc make a cgroup wherever they may, as they may for root, and would take the
/// container out of Slurm's. They carry on without one if they cannot.
void make_cgroups_read_only() {
    const auto restrict = [](const char* point) {
        mount(nullptr, point, nullptr,
              MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr);
    };
    restrict("/sys/fs/cgroup");
    if (access("/sys/fs/cgroup/cgroup.controllers", F_OK) != 0) {
        std::error_code absent;
        for (const auto& version_1 :
             std::filesystem::directory_iterator("/sys/fs/cgroup", absent)) {
            restrict(version_1.path().c_str());
        }
    }
}

void bring_loopback_up() {
    const Fd any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    ifreq loopback{};
    std::string_view("lo").copy(loopback.ifr_name, IFNAMSIZ);
    loopback.ifr_flags = IFF_UP;
    if (ioctl(any.get(), SIOCSIFFLAGS, &loopback) != 0) {
        throw SystemError("cannot bring up the step's loopback interface");
    }
}

}  // namespace

void map_ids(const Ids& inside, const Ids& outside) {
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", fmt::format("{} {} 1", inside.uid, outside.uid));
    write_file("/proc/self/gid_map", fmt::format("{} {} 1", inside.gid, outside.gid));
}

void isolate() {
    const Ids outside{geteuid(), getegid()};
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) {
        throw SystemError("cannot make a user namespace", errno,
                          "an admin must allow unprivileged user namespaces, in the kernel and in "
                          "AppArmor; \"brolga doctor\" says how");
    }
    try {
        map_ids({}, outside);
    } catch (const Error& error) {
        throw Error(fmt::format("cannot set up a user namespace: {}", error.what()),
                    "AppArmor may forbid it, as Ubuntu's does; \"brolga doctor\" says what an "
                    "admin must do");
    }
    // As a slave, we still see what the host mounts later, such as autofs.
    if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
        throw SystemError("cannot make mounts private");
    }
    hide_hybrid_cgroups();
    make_cgroups_read_only();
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

void unshare_namespaces(int flags) {
    if (flags != 0 && unshare(flags) != 0) {
        throw SystemError("cannot make the namespaces for --container-unshare");
    }
    if ((flags & CLONE_NEWNET) != 0) {
        bring_loopback_up();
    }
    if ((flags & CLONE_NEWIPC) != 0) {
        mount_message_queues();
    }
}

void mount_message_queues() {
    // EBUSY says that they are there already.
    if (mount("mqueue", "/dev/mqueue", "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0 &&
        errno != ENOENT && errno != EBUSY) {
        throw SystemError("cannot mount the container's /dev/mqueue");
    }
}

Fd open_namespace(pid_t pid, const std::string& kind) {
    return open_file(fmt::format("/proc/{}/ns/{}", pid, kind), O_RDONLY);
}

void enter_namespace(int fd) {
    if (setns(fd, 0) != 0) {
        throw SystemError("cannot enter the container");
    }
}

}  // namespace brolga::runtime

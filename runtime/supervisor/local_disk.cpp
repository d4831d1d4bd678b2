#include "runtime/supervisor/local_disk.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/quota.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstring>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace {

/// With less, a step that fits in memory might not fit, and could fill the node's system disk.
constexpr uint64_t least_room = 4'000'000'000;

/// What the user's quota leaves, if there is one. A project's quota shows in statfs.
uint64_t room_in_quota(int directory) {
    constexpr long quotactl_fd = 443;  // On every architecture, from Linux 5.14.
    dqblk quota{};
    if (syscall(quotactl_fd, directory, QCMD(unsigned{Q_GETQUOTA}, USRQUOTA), getuid(), &quota) !=
        0) {
        return UINT64_MAX;
    }
    const uint64_t blocks = quota.dqb_bsoftlimit != 0 ? quota.dqb_bsoftlimit : quota.dqb_bhardlimit;
    const uint64_t limit = blocks * 1024;
    return blocks == 0 ? UINT64_MAX : limit - std::min(limit, quota.dqb_curspace);
}

}  // namespace

bool kernel_has_users_overlay() {
    utsname system{};
    uname(&system);
    return strverscmp(system.release, "5.11") >= 0;
}

bool overlay_needs_disk() {
    // tmpfs has user attributes from Linux 6.6, and in any kernel that has had them backported.
    return fsetxattr(make_memory_file().get(), "user.brolga", "", 0, 0) != 0 &&
           kernel_has_users_overlay();
}

std::string objection_to_layers(const std::string& parent) {
    const Fd directory(open(parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    struct stat status {};
    struct statfs filesystem {};
    if (!directory || fstat(directory.get(), &status) != 0 ||
        fstatfs(directory.get(), &filesystem) != 0) {
        return "does not exist";
    }
    constexpr std::array<unsigned long, 4> local{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,
                                                 BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC};
    if (std::count(local.begin(), local.end(), filesystem.f_type) == 0) {
        return "is not on a local disk";
    }
    if ((filesystem.f_flags & ST_NOEXEC) != 0) {
        return "is mounted noexec";
    }
    // Whoever else may rename its entries could swap the layer for one of their own.
    const bool is_shared = (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
    if ((status.st_uid != 0 && status.st_uid != getuid()) ||
        (is_shared && (status.st_mode & S_ISVTX) == 0)) {
        return "is under the control of other users";
    }
    if (access(parent.c_str(), W_OK | X_OK) != 0) {
        return "is not writable";
    }
    if (getxattr(parent.c_str(), "user.brolga", nullptr, 0) < 0 && errno == ENOTSUP) {
        return "has no user extended attributes";
    }
    const uint64_t room =
        std::min(filesystem.f_bavail * filesystem.f_bsize, room_in_quota(directory.get()));
    return room < least_room ? "has only " + human_size(room) + " free" : "";
}

}  // namespace brolga::runtime

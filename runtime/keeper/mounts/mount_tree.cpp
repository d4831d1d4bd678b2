#include "runtime/keeper/mounts/mount_tree.hpp"

#include <fcntl.h>
#include <mntent.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#ifndef MOUNT_ATTR_RDONLY  // Before glibc 2.36. After it, the two headers clash.
#include <linux/mount.h>
#endif

#include <algorithm>
#include <memory>

#include "base/error.hpp"

namespace brolga::runtime {

namespace {

bool change(const Fd& tree, int reach, mount_attr attributes) {
    return syscall(SYS_mount_setattr, tree.get(), "", AT_EMPTY_PATH | reach, &attributes,
                   sizeof attributes) == 0;
}

}  // namespace

std::vector<MountEntry> mount_table() {
    const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "re"),
                                                      endmntent);
    if (!table) {
        throw SystemError("cannot list the node's mounts");
    }
    std::vector<MountEntry> entries;
    while (const mntent* entry = getmntent(table.get())) {
        entries.push_back({entry->mnt_fsname, entry->mnt_dir, entry->mnt_type});
    }
    return entries;
}

Fd clone_tree(int from, const std::string& path) {
    return Fd(static_cast<int>(
        syscall(SYS_open_tree, from, path.c_str(),
                OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH)));
}

bool restrict_tree(const Fd& tree, const std::vector<std::string>& flags) {
    mount_attr attributes{};
    for (const auto& [flag, bit] : {std::pair<const char*, uint64_t>("ro", MOUNT_ATTR_RDONLY),
                                    {"nosuid", MOUNT_ATTR_NOSUID},
                                    {"nodev", MOUNT_ATTR_NODEV},
                                    {"noexec", MOUNT_ATTR_NOEXEC}}) {
        attributes.attr_set |= std::count(flags.begin(), flags.end(), flag) > 0 ? bit : 0;
    }
    return change(tree, AT_RECURSIVE, attributes);
}

bool set_top_read_only(const Fd& tree, bool read_only) {
    mount_attr attributes{};
    (read_only ? attributes.attr_set : attributes.attr_clr) = MOUNT_ATTR_RDONLY;
    return change(tree, 0, attributes);
}

bool lead_propagation(const Fd& tree) {
    return change(tree, AT_RECURSIVE, {.propagation = MS_PRIVATE}) &&
           change(tree, AT_RECURSIVE, {.propagation = MS_SHARED});
}

bool attach_tree(const Fd& tree, const Fd& point) {
    return syscall(SYS_move_mount, tree.get(), "", point.get(), "",
                   MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

}  // namespace brolga::runtime

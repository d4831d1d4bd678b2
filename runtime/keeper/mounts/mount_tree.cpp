#include "runtime/keeper/mounts/mount_tree.hpp"

#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#ifndef MOUNT_ATTR_RDONLY  // Before glibc 2.36. After it, the two headers clash.
#include <linux/mount.h>
#endif

#include <algorithm>
#include <map>
#include <memory>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/keeper/process/namespaces.hpp"

namespace brolga::runtime {

namespace {

// These have the same values as mount(2)'s flags.
uint64_t attributes_among(const std::vector<std::string>& flags) {
    uint64_t attributes = 0;
    for (const auto& [flag, bit] : {std::pair<const char*, uint64_t>("ro", MOUNT_ATTR_RDONLY),
                                    {"nosuid", MOUNT_ATTR_NOSUID},
                                    {"nodev", MOUNT_ATTR_NODEV},
                                    {"noexec", MOUNT_ATTR_NOEXEC}}) {
        attributes |= std::count(flags.begin(), flags.end(), flag) > 0 ? bit : 0;
    }
    return attributes;
}

bool change_attached(const std::string& top, int reach, const mount_attr& attributes) {
    if (attributes.propagation != 0) {
        return mount(nullptr, top.c_str(), nullptr, MS_REC | attributes.propagation, nullptr) == 0;
    }
    std::map<std::string, uint64_t> present;
    for (const MountEntry& entry : mount_table()) {
        if (reach == AT_RECURSIVE ? is_within(entry.point, top) : entry.point == top) {
            present[entry.point] = attributes_among(split(entry.options, ','));
        }
    }
    return std::all_of(present.begin(), present.end(), [&](const auto& each) {
        const uint64_t flags = (each.second | attributes.attr_set) & ~attributes.attr_clr;
        // A mount that cannot be reached cannot be written to either.
        return mount(nullptr, each.first.c_str(), nullptr, MS_BIND | MS_REMOUNT | flags, nullptr) ==
                   0 ||
               errno == ENOENT || errno == EACCES || errno == EINVAL;
    });
}

/// Before Linux 5.12, only attached mounts can be changed. The tree is attached in a namespace that
/// lasts for a moment, and its descriptor then gets a new copy.
bool change_without_setattr(const Fd& tree, int reach, const mount_attr& attributes) {
    const Fd origin = open_namespace(getpid(), "mnt");
    const Fd working_directory(open(".", O_PATH | O_CLOEXEC));
    struct stat status {};
    if (fstat(tree.get(), &status) != 0 || unshare(CLONE_NEWNS) != 0) {
        return false;
    }
    const char* top = "/dev/tree";
    const bool attached =
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
        mount("brolga", "/dev", "tmpfs", 0, nullptr) == 0 &&
        (S_ISDIR(status.st_mode) ? mkdir(top, S_IRWXU) : mknod(top, S_IFREG, 0)) == 0 &&
        attach_tree(tree, Fd(open(top, O_PATH | O_CLOEXEC)));
    const bool changed = attached && change_attached(top, reach, attributes);
    const int code = errno;
    const bool copied =
        attached && dup3(clone_tree(AT_FDCWD, top).get(), tree.get(), O_CLOEXEC) >= 0;
    enter_namespace(origin.get());
    std::ignore = fchdir(working_directory.get());
    errno = code;
    return changed && copied;
}

bool change(const Fd& tree, int reach, mount_attr attributes) {
    return syscall(SYS_mount_setattr, tree.get(), "", AT_EMPTY_PATH | reach, &attributes,
                   sizeof attributes) == 0 ||
           (errno == ENOSYS && change_without_setattr(tree, reach, attributes));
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
        entries.push_back({entry->mnt_fsname, entry->mnt_dir, entry->mnt_type, entry->mnt_opts});
    }
    return entries;
}

Fd clone_tree(int from, const std::string& path) {
    return Fd(static_cast<int>(
        syscall(SYS_open_tree, from, path.c_str(),
                OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH)));
}

bool restrict_tree(const Fd& tree, const std::vector<std::string>& flags) {
    return change(tree, AT_RECURSIVE, {.attr_set = attributes_among(flags)});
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

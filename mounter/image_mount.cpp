#include "mounter/image_mount.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/mount.h>
#include <sched.h>
#include <sys/syscall.h>

#include "base/error.hpp"
#include "base/process.hpp"

// The C library wraps these system calls only from 2.36.
namespace brolga::mounter {

namespace {

Fd checked(long result, const std::string& action) {
    if (result < 0) {
        throw SystemError(action);
    }
    return Fd(static_cast<int>(result));
}

/// A user namespace that says "what is root's on the disk is the caller's".
Fd make_id_mapping(const Caller& caller) {
    Pipe entered = make_pipe();
    Pipe finished = make_pipe();
    const Process child = fork_process([&] {
        finished.write.reset();
        if (unshare(CLONE_NEWUSER) == 0) {
            entered.write.reset();
            wait_readable({finished.read.get()}, Deadline::never());
        }
        return 0;
    });
    entered.write.reset();
    wait_readable({entered.read.get()}, Deadline::never());
    const std::string process = fmt::format("/proc/{}/", child.pid());
    write_file(process + "uid_map", fmt::format("0 {} 1", caller.uid));
    write_file(process + "gid_map", fmt::format("0 {} 1", caller.gid));
    return open_file(process + "ns/user", O_RDONLY);
}

}  // namespace

void mount_squashfs(const std::string& device, const std::string& target, const Caller& caller) {
    const Fd context =
        checked(syscall(SYS_fsopen, "squashfs", FSOPEN_CLOEXEC), "the kernel has no SquashFS");
    const auto configure = [&](unsigned command, const char* key, const char* value) {
        return syscall(SYS_fsconfig, context.get(), command, key, value, 0) == 0;
    };
    // Only some kernels offer the choice; the others decompress as they were built to.
    configure(FSCONFIG_SET_STRING, "threads", "multi");
    if (!configure(FSCONFIG_SET_STRING, "source", device.c_str()) ||
        !configure(FSCONFIG_SET_FLAG, "ro", nullptr) ||
        !configure(FSCONFIG_CMD_CREATE, nullptr, nullptr)) {
        throw SystemError("the kernel cannot read the image", errno,
                          "it may lack the image's compressor");
    }
    const Fd mount = checked(syscall(SYS_fsmount, context.get(), FSMOUNT_CLOEXEC,
                                     MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV),
                             "cannot mount the image");

    // The overlay cannot copy up a file whose owner the user's namespace does not know.
    const Fd mapping = make_id_mapping(caller);
    mount_attr attributes{.attr_set = MOUNT_ATTR_IDMAP,
                          .userns_fd = static_cast<uint64_t>(mapping.get())};
    if (syscall(SYS_mount_setattr, mount.get(), "", AT_EMPTY_PATH, &attributes,
                sizeof attributes) != 0) {
        throw SystemError("cannot show the image's files as the user's", errno,
                          "that needs Linux 6.2");
    }
    if (syscall(SYS_move_mount, mount.get(), "", AT_FDCWD, target.c_str(),
                MOVE_MOUNT_F_EMPTY_PATH) != 0) {
        throw SystemError("cannot attach the image");
    }
}

Fd hand_over(const std::string& target, const Caller& caller) {
    // The user has no path to the mount, but the working directory follows into a new namespace.
    if (chdir(target.c_str()) != 0) {
        throw SystemError("cannot enter the image");
    }
    become(caller);
    // The kernel locks the flags of the mounts that it copies for another user namespace.
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) {
        throw SystemError("cannot make a user namespace");
    }
    return checked(
        syscall(SYS_open_tree, AT_FDCWD, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC),
        "cannot copy the image's mount");
}

}  // namespace brolga::mounter

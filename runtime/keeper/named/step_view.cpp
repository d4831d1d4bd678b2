#include "runtime/keeper/named/step_view.hpp"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "guest/guest.hpp"
#include "runtime/common/unshare.hpp"
#include "runtime/keeper/mounts/binding.hpp"
#include "runtime/keeper/mounts/mount_tree.hpp"
#include "runtime/keeper/mounts/read_only.hpp"
#include "runtime/keeper/named/wanted_mounts.hpp"
#include "runtime/keeper/process/namespaces.hpp"
#include "runtime/layer/mount_points.hpp"

namespace brolga::runtime {

namespace {

bool is_among(const edf::Mount& mount, const Mounts& mounts) {
    return std::any_of(mounts.begin(), mounts.end(), [&](const auto& other) {
        return std::tie(other.kind, other.source, other.target, other.flags) ==
               std::tie(mount.kind, mount.source, mount.target, mount.flags);
    });
}

void copy_mount_namespace() {
    if (unshare(CLONE_NEWNS) != 0) {
        throw SystemError("cannot make a mount namespace");
    }
}

Fd detached_mount(const Binding& binding) {
    Fd tree = clone_tree(AT_FDCWD, binding.source);
    if (!tree || !restrict_tree(tree, binding.flags)) {
        throw SystemError("cannot mount " + quote(binding.source));
    }
    return tree;
}

/// The same for what the container has mounted at `target`, flags included.
Fd detached_copy(int root, const std::string& target) {
    const Fd place = open_in_root(root, target, O_PATH);
    Fd tree = place ? clone_tree(place.get(), "") : Fd();
    if (!tree) {
        throw SystemError("cannot keep the container's mount on " + quote(target));
    }
    return tree;
}

bool is_directory(const Fd& file) {
    struct stat status {};
    return fstat(file.get(), &status) == 0 && S_ISDIR(status.st_mode);
}

/// What the root filesystem has under the mount that the container shows at `cover`'s target.
Fd detached_layer(int layer, int shown, const edf::Mount& cover) {
    const Fd place = make_mount_point(layer, cover.target,
                                      is_directory(open_in_root(shown, cover.target, O_PATH)));
    Fd tree = clone_tree(place.get(), "");
    if (!tree || !restrict_tree(tree, cover.flags)) {
        throw SystemError("cannot hide the container's mount on " + quote(cover.target));
    }
    return tree;
}

/// A tmpfs that only this step has, so that its files go when it does.
std::string make_step_directory(const Container& container) {
    std::string path = container.paths.directory + "/step";
    mkdir(path.c_str(), S_IRWXU);
    if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0 ||
        mount("brolga", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=700") != 0) {
        throw SystemError("cannot mount the step's private files");
    }
    return path;
}

void attach(const Fd& tree, const Fd& point, const std::string& target) {
    if (!attach_tree(tree, point)) {
        throw SystemError("cannot mount on " + quote(target));
    }
}

/// Moves into a new user namespace, in which the one id that is mapped appears as `ids`.
void take_ids(const Ids& ids) {
    const Ids now{geteuid(), getegid()};
    if (ids.uid == now.uid && ids.gid == now.gid) {
        return;
    }
    if (unshare(CLONE_NEWUSER) != 0) {
        throw SystemError("cannot make a user namespace for the step's user id");
    }
    map_ids(ids, now);
}

/// Unless we are in it already, which setns would refuse.
void enter_user_namespace(const Fd& wanted) {
    struct stat ours {};
    struct stat theirs {};
    if (fstat(wanted.get(), &theirs) != 0 || stat("/proc/self/ns/user", &ours) != 0 ||
        ours.st_ino != theirs.st_ino) {
        enter_namespace(wanted.get());
    }
}

}  // namespace

Mounts missing_mounts(const Mounts& wanted, const Mounts& present) {
    Mounts missing;
    for (const edf::Mount& mount : wanted) {
        // A new mount hides the container's own below it, so those are mounted again.
        if (!is_among(mount, present) || is_under_mount(mount.target, missing)) {
            missing.push_back(mount);
        }
    }
    return missing;
}

void enter_step_view(const Container& container, const Mounts& mounts,
                     const std::optional<Ids>& other_ids, StepNamespaces namespaces,
                     const StepRelay& relay, Filesystems& filesystems) {
    const Fd inner_users = open_namespace(container.anchor, "user");
    const Fd inner_mounts = open_namespace(container.anchor, "mnt");
    const Fd shown = open_file("/proc/" + std::to_string(container.anchor) + "/root", O_PATH);
    // Podman's, which lies above the anchor's where the guest has made one for the user's id.
    const Fd mount_owner(ioctl(inner_mounts.get(), NS_GET_USERNS));

    std::vector<Fd> shared;
    for (const OptionalNamespace& each : optional_namespaces) {
        if ((namespaces.joined & each.flag) != 0) {
            shared.push_back(open_namespace(container.anchor, each.name));
        }
    }

    // The keeper's namespaces have the host's files, and the root in a form that is writable.
    join::enter_namespaces(container.keeper);
    copy_mount_namespace();
    const std::string directory = make_step_directory(container);
    const Fd layer = open_file(container.paths.root, O_PATH);
    std::vector<Binding> bindings;
    for (const edf::Mount& mount : mounts) {
        // The contents of its own tmpfs, or of a pod's volume, are only in the container.
        const bool is_containers =
            mount.kind == edf::Mount::Kind::tmpfs && is_among(mount, container.mounts);
        bindings.push_back(is_containers || mount.has_flag(layer_flag)
                               ? Binding()
                               : stage(mount, mounts, directory, filesystems));
    }
    seal_read_only(bindings, directory);
    std::vector<Fd> trees;
    for (const Binding& binding : bindings) {
        Fd& tree = trees.emplace_back();
        if (!binding.source.empty()) {
            tree = detached_mount(binding);
            make_mount_point(layer.get(), binding.target, is_directory(tree));
        }
    }
    for (size_t index = 0; index < mounts.size(); ++index) {
        if (mounts[index].has_flag(layer_flag)) {
            trees[index] = detached_layer(layer.get(), shown.get(), mounts[index]);
        } else if (!trees[index]) {
            make_mount_point(layer.get(), mounts[index].target,
                             is_directory(open_in_root(shown.get(), mounts[index].target, O_PATH)));
        }
    }
    const Binding socket{directory + "/host.sock", guest::host_socket};
    relay.listen(socket.source);
    const Fd socket_tree = detached_mount(socket);

    enter_namespace(inner_mounts.get());
    enter_user_namespace(mount_owner);
    copy_mount_namespace();
    const Fd root = open_file("/", O_PATH);
    for (size_t index = 0; index < mounts.size(); ++index) {
        if (!trees[index]) {
            trees[index] = detached_copy(root.get(), mounts[index].target);
        }
    }
    attach(socket_tree, open_in_root(root.get(), socket.target, O_PATH), socket.target);
    for (size_t index = 0; index < mounts.size(); ++index) {
        const std::string& target = mounts[index].target;
        attach(trees[index], make_mount_point(root.get(), target, is_directory(trees[index])),
               target);
    }
    for (const Fd& each : shared) {
        enter_namespace(each.get());
    }
    unshare_namespaces(namespaces.own);
    if (other_ids) {
        take_ids(*other_ids);
    } else {
        enter_user_namespace(inner_users);
    }
}

}  // namespace brolga::runtime

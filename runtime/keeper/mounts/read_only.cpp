#include "runtime/keeper/mounts/read_only.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/keeper/mounts/mount_tree.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

using Points = std::multiset<std::string>;

struct Copy {
    /// With its links resolved, as the kernel lists mounts.
    std::string original;
    std::string path;
    std::vector<std::string> flags;
};

/// Without our own, which a copy of "/" would otherwise chase for ever.
Points hosts_mount_points() {
    Points points;
    std::vector<std::string> ours;
    for (const MountEntry& entry : mount_table()) {
        points.insert(entry.point);
        if (entry.source == "brolga") {
            ours.push_back(entry.point);
        }
    }
    for (const std::string& directory : ours) {
        std::erase_if(points, [&](const auto& point) { return is_within(point, directory); });
    }
    return points;
}

Fd sealed_clone(const std::string& path, const std::vector<std::string>& flags) {
    Fd tree = clone_tree(AT_FDCWD, path);
    return tree && lead_propagation(tree) && restrict_tree(tree, flags) ? std::move(tree) : Fd();
}

/// A mount that cannot be copied stays out of the container, where nothing can write to it.
void repeat_change(const Copy& copy, const std::string& point, bool is_mounted) {
    if (point == copy.original || !is_within(point, copy.original)) {
        return;
    }
    const std::string place = copy.path / fs::path(point).lexically_relative(copy.original);
    if (!is_mounted) {
        umount2(place.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    } else if (const Fd tree = sealed_clone(point, copy.flags)) {
        attach_tree(tree, Fd(open(place.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)));
    }
}

[[noreturn]] void follow_host(const std::vector<Copy>& copies, Points known) {
    const Fd table = open_file("/proc/self/mounts", O_RDONLY);
    while (true) {
        Points now = hosts_mount_points();
        std::vector<std::string> changed;
        std::set_symmetric_difference(known.begin(), known.end(), now.begin(), now.end(),
                                      std::back_inserter(changed));
        for (const std::string& point : changed) {
            for (const Copy& copy : copies) {
                repeat_change(copy, point, now.count(point) > known.count(point));
            }
        }
        known = std::move(now);
        pollfd change{table.get(), POLLPRI, 0};
        poll(&change, 1, -1);
    }
}

}  // namespace

void seal_read_only(std::vector<Binding>& bindings, const std::string& directory) {
    std::optional<Points> known;
    std::vector<Copy> followed;
    for (Binding& binding : bindings) {
        std::error_code absent;
        if (!binding.has_flag("ro") || is_within(binding.source, directory) ||
            binding.target == "/dev" || !fs::is_directory(binding.source, absent)) {
            continue;
        }
        if (!known) {
            known = hosts_mount_points();
        }
        const Copy copy{fs::canonical(binding.source), directory + "/mount-" + random_token(),
                        binding.flags};
        fs::create_directory(copy.path);
        const Fd tree = sealed_clone(copy.original, copy.flags);
        if (tree) {
            // Whoever binds the copy restricts its top, once the mount points in it are made. This
            // fails if the host's own mount is read-only.
            set_top_read_only(tree, false);
        }
        if (!tree || !attach_tree(tree, open_file(copy.path, O_PATH))) {
            throw SystemError("cannot mount " + quote(binding.source) + " read-only");
        }
        binding.source = copy.path;
        if (!binding.has_flag("private") && !binding.has_flag("rprivate")) {
            followed.push_back(copy);
        }
    }
    if (known && !followed.empty()) {
        fork_process([&]() -> int {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            // Others wait for the keeper's descriptors to close.
            syscall(SYS_close_range, 0, ~0U, 0);
            follow_host(followed, *known);
        }).release();
    }
}

}  // namespace brolga::runtime

#include "runtime/keeper/named/wanted_mounts.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/fd_path.hpp"
#include "base/text.hpp"
#include "edf/values.hpp"
#include "runtime/common/account.hpp"
#include "runtime/keeper/mounts/unasked.hpp"

namespace brolga::runtime {

namespace {

using Kind = edf::Mount::Kind;
using Paths = std::set<std::string>;

bool is_within_any(const std::string& path, const Paths& directories) {
    return std::any_of(directories.begin(), directories.end(),
                       [&](const auto& directory) { return is_within(path, directory); });
}

/// Where the container shows something that the step's "umount" entries take away.
Paths rejected_paths(const Mounts& own, const Mounts& present, Mounts asked) {
    std::erase_if(asked, [](const edf::Mount& mount) { return mount.kind == Kind::umount; });
    Paths paths;
    for (const edf::Mount& mount : present) {
        if (mount.kind == Kind::umount) {
            continue;
        }
        if (!is_unasked(mount) && is_home_turned_off(mount, own)) {
            paths.insert(mount.target);
        }
        for (const edf::Mount& umount : own) {
            if (umount.kind != Kind::umount ||
                (umount.has_flag(automatic_flag) && is_under_mount(umount.target, asked))) {
                continue;
            }
            if (is_within(umount.target, mount.target)) {
                paths.insert(umount.target);
            } else if (is_unasked(mount) && is_within(mount.source, umount.target)) {
                paths.insert(mount.target);
            }
        }
    }
    return paths;
}

/// Only the homes are writable, as what is written elsewhere would not be kept.
Mounts covers_for(Paths paths, const Mounts& wanted, const Container& container,
                  const join::Step& step) {
    if (paths.empty()) {
        return {};
    }
    const std::string home = value_or(step.variables, "HOME");
    const Paths homes{home.starts_with('/') ? edf::tidy_path(home) : own_account().home,
                      roots_home};
    for (const std::string& each : homes) {
        if (is_within_any(each, paths)) {
            paths.insert(each);
        }
    }
    const Fd shown = open_root_of(container.anchor);
    Mounts covers;
    for (const std::string& path : paths) {
        if (!is_under_mount(path, wanted) &&
            (homes.contains(path) || !is_under_mount(path, covers)) &&
            open_in_root(shown.get(), path, O_PATH)) {
            covers.push_back({Kind::umount,
                              "umount",
                              path,
                              {layer_flag, is_within_any(path, homes) ? "rw" : "ro"}});
        }
    }
    return covers;
}

}  // namespace

bool is_home_turned_off(const edf::Mount& mount, const Mounts& own) {
    return std::any_of(own.begin(), own.end(), [&](const edf::Mount& off) {
        const bool is_home = mount.source == off.target && mount.target == off.target;
        return off.origin.file == "--no-container-mount-home" &&
               (mount.origin.file == mount_home_option ||
                (is_home && mount.origin.file != "--container-mounts"));
    });
}

Mounts wanted_mounts(const Mounts& own, const Container& container, const KeeperInput& input) {
    Mounts containers = container.mounts;
    std::erase_if(containers, [&](const edf::Mount& mount) {
        return is_unasked(mount) || is_home_turned_off(mount, own);
    });
    Mounts asked = containers;
    asked.insert(asked.end(), own.begin(), own.end());
    const Fd root =
        open_file(fmt::format("/proc/{}/root{}", container.keeper, container.paths.root), O_PATH);
    make_temporary_directory(input.step);
    Mounts wanted = unasked_mounts(input.step, asked, input.site, root.get());
    const Paths rejected = rejected_paths(own, container.mounts, asked);
    // Neither an unasked mount nor a cover may hide the container's other mounts.
    std::erase_if(containers, [&](const edf::Mount& mount) {
        return !is_under_mount(mount.target, wanted) && !is_within_any(mount.target, rejected);
    });
    wanted.insert(wanted.end(), containers.begin(), containers.end());
    wanted.insert(wanted.end(), own.begin(), own.end());
    wanted = effective_mounts(wanted);

    const Mounts covers = covers_for(rejected, wanted, container, input.step);
    wanted.insert(wanted.begin(), covers.begin(), covers.end());
    return wanted;
}

}  // namespace brolga::runtime

#include "runtime/common/mounts.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/text.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;
using Kind = edf::Mount::Kind;

namespace {

std::string rebased(const std::string& path, const std::string& from, const std::string& to) {
    const std::string rest = path.substr(from == "/" ? 0 : from.size());
    return rest.empty() || rest == "/" ? to : (to == "/" ? "" : to) + rest;
}

/// The mount that shows at `path`.
const edf::Mount* innermost(const std::string& path, const Mounts& mounts) {
    const edf::Mount* found = nullptr;
    for (const edf::Mount& mount : mounts) {
        if (is_within(path, mount.target) &&
            (found == nullptr || mount.target.size() >= found->target.size())) {
            found = &mount;
        }
    }
    return found;
}

bool yields_to_another(const edf::Mount& umount, const Mounts& mounts) {
    return umount.has_flag(automatic_flag) &&
           std::any_of(mounts.begin(), mounts.end(), [&](const edf::Mount& other) {
               return other.kind != Kind::umount && !other.has_flag(unasked_flag) &&
                      is_within(umount.target, other.target);
           });
}

}  // namespace

void place_roots_home(Mounts& mounts, bool as_root) {
    const auto is_home = [](const edf::Mount& mount) {
        return mount.origin.file == mount_home_option;
    };
    std::erase_if(mounts, [&](const edf::Mount& mount) {
        return is_home(mount) && mount.target == roots_home && mount.source != roots_home;
    });
    if (const auto home = std::find_if(mounts.rbegin(), mounts.rend(), is_home);
        as_root && home != mounts.rend()) {
        edf::Mount again = *home;
        again.target = roots_home;
        mounts.insert(home.base(), std::move(again));
    }
}

bool exists_on_host(const std::string& path) {
    return path.starts_with('/') && access(path.c_str(), F_OK) == 0;
}

Mounts effective_mounts(const Mounts& mounts) {
    Mounts result;
    for (const edf::Mount& mount : mounts) {
        const bool has_source = mount.kind == Kind::bind || mount.kind == Kind::squashfs;
        if ((has_source && mount.has_flag("nofail") && !exists_on_host(mount.source)) ||
            yields_to_another(mount, mounts)) {
            continue;
        }
        std::erase_if(result, [&](const edf::Mount& old) { return old.target == mount.target; });
        result.push_back(mount);
    }
    // "umount" has done its work by now, unless the target is part of a larger mount.
    const Mounts all = result;
    std::erase_if(result, [&](const edf::Mount& mount) {
        if (mount.kind != Kind::umount) {
            return false;
        }
        const fs::path target = mount.target;
        const bool is_hosts = is_within(mount.target, "/dev") || is_within(mount.target, "/sys");
        const auto parent =
            is_hosts ? target.parent_path().string() : path_on_host(target.parent_path(), all);
        return parent ? !exists_on_host(*parent + "/" + target.filename().string())
                      : !is_under_mount(target.parent_path(), all);
    });
    std::stable_sort(result.begin(), result.end(),
                     [](const auto& a, const auto& b) { return a.target < b.target; });
    return result;
}

std::optional<std::string> path_inside(const std::string& host_path, const Mounts& mounts) {
    if (path_on_host(host_path, mounts) == host_path) {
        return host_path;
    }
    for (const edf::Mount& mount : mounts) {
        std::error_code ignored;
        const std::string source = fs::weakly_canonical(mount.source, ignored);
        if (mount.kind == Kind::bind && !source.empty() && is_within(host_path, source)) {
            std::string inside = rebased(host_path, source, mount.target);
            if (innermost(inside, mounts) == &mount) {
                return inside;
            }
        }
    }
    return std::nullopt;
}

std::optional<std::string> path_on_host(const std::string& path, const Mounts& mounts) {
    const edf::Mount* mount = innermost(path, mounts);
    if (mount == nullptr || mount->kind != Kind::bind) {
        return std::nullopt;
    }
    return rebased(path, mount->target, mount->source);
}

bool is_under_mount(const std::string& path, const Mounts& mounts) {
    return innermost(path, mounts) != nullptr;
}

bool is_system_name(std::string_view name) {
    constexpr std::array names{
        "bin",   "boot",   "dev",        "etc", "initrd.img", "initrd.img.old", "lib", "lib32",
        "lib64", "libx32", "lost+found", "opt", "proc",       "root",           "run", "sbin",
        "sys",   "tmp",    "usr",        "var", "vmlinuz",    "vmlinuz.old"};
    return name.starts_with('.') || std::count(names.begin(), names.end(), name) > 0;
}

}  // namespace brolga::runtime

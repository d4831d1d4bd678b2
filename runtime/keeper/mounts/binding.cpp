#include "runtime/keeper/mounts/binding.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/values.hpp"
#include "parallax/image_file/image_file.hpp"
#include "runtime/layer/mount_points.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;
using Kind = edf::Mount::Kind;

namespace {

bool hides_a_file(const edf::Mount& umount, const Mounts& mounts) {
    const fs::path target = umount.target;
    const auto parent = path_on_host(target.parent_path(), mounts);
    std::error_code absent;
    return parent && fs::is_regular_file(*parent / target.filename(), absent);
}

/// The directory that hides `umount`'s target is read-only by the time that those inside it come.
void make_inner_points(const edf::Mount& umount, const Mounts& mounts, const std::string& cover) {
    const Fd root = open_file(cover, O_PATH);
    for (const edf::Mount& inner : mounts) {
        if (inner.target != umount.target && is_within(inner.target, umount.target)) {
            make_mount_point(root.get(), inner.target.substr(umount.target.size()),
                             inner.kind != Kind::bind || fs::is_directory(inner.source));
        }
    }
}

/// Without options, a directory among the container's private files will do.
void make_tmpfs(const edf::Mount& tmpfs, const std::string& path) {
    std::vector<std::string> options;
    std::copy_if(tmpfs.flags.begin(), tmpfs.flags.end(), std::back_inserter(options),
                 edf::is_tmpfs_option);
    if (options.empty()) {
        chmod(path.c_str(), 01777);
    } else if (const std::string text = joined(options, ",");
               mount("tmpfs", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, text.c_str()) != 0) {
        throw SystemError(
            fmt::format("{}: cannot mount a tmpfs with {}", tmpfs.origin.to_string(), quote(text)));
    }
}

}  // namespace

bool Binding::has_flag(std::string_view flag) const {
    return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

void check_targets(int root, const Mounts& mounts) {
    for (const edf::Mount& mount : mounts) {
        const Fd target = open_in_root(root, mount.target, O_PATH);
        struct stat status {};
        if (!target || fstat(target.get(), &status) != 0 || is_within(mount.target, "/dev") ||
            is_under_mount(fs::path(mount.target).parent_path(), mounts)) {
            continue;
        }
        const bool directory = mount.kind != Kind::bind || fs::is_directory(mount.source);
        if (directory != S_ISDIR(status.st_mode)) {
            throw Error(
                fmt::format("{}: a {} cannot be mounted on {}, a {} in the image",
                            mount.origin.to_string(), directory ? "directory" : "file",
                            quote(mount.target), directory ? "file" : "directory"),
                directory ? "choose another target" : "end the target with the file's own name");
        }
    }
}

Binding stage(const edf::Mount& mount, const Mounts& all, const std::string& directory,
              Filesystems& filesystems) {
    Binding binding{mount.source, mount.target, mount.flags};
    if (mount.kind == Kind::bind) {
        return binding;
    }
    binding.source = directory + "/mount-" + random_token();
    if (mount.kind == Kind::squashfs) {
        filesystems.mount_image(parallax::open_image_file(mount.source), binding.source);
    } else if (mount.kind == Kind::umount && hides_a_file(mount, all)) {
        write_file(binding.source, "");
    } else {
        fs::create_directory(binding.source);
        if (mount.kind == Kind::umount) {
            make_inner_points(mount, all, binding.source);
        }
    }
    if (mount.kind == Kind::tmpfs) {
        make_tmpfs(mount, binding.source);
    } else {
        binding.flags = {"ro"};
    }
    return binding;
}

}  // namespace brolga::runtime

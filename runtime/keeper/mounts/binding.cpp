#include "runtime/keeper/mounts/binding.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/image_file/image_file.hpp"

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
    }
    if (mount.kind == Kind::tmpfs) {
        chmod(binding.source.c_str(), 01777);
    } else {
        binding.flags = {"ro"};
    }
    return binding;
}

}  // namespace brolga::runtime

#include "runtime/layer/mount_points.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace {

/// A later step of a named container makes mount points among the user's own changes. This time of
/// modification tells them apart, and goes with the first write.
constexpr timespec mount_point_time{.tv_sec = 86'413, .tv_nsec = 0};

bool has_mount_point_time(const struct stat& status) {
    return status.st_mtim.tv_sec == mount_point_time.tv_sec &&
           (S_ISDIR(status.st_mode) || status.st_size == 0);
}

/// The parts of `path` that are yet to be made, or were made for another mount.
std::vector<std::string> parts_for_mounts(int root, const std::string& path) {
    std::vector<std::string> parts;
    for (std::filesystem::path part = path; part.has_relative_path(); part = part.parent_path()) {
        const Fd existing = open_in_root(root, part, O_PATH);
        if (struct stat status{};
            existing && (fstat(existing.get(), &status) != 0 || !has_mount_point_time(status))) {
            break;
        }
        parts.push_back(part);
    }
    return parts;
}

}  // namespace

Fd make_mount_point(int root, const std::string& path, bool is_directory) {
    const std::vector<std::string> parts = parts_for_mounts(root, path);
    if (is_directory) {
        make_directories_in_root(root, path);
    } else if (!open_in_root(root, path, O_PATH)) {
        make_directories_in_root(root, std::filesystem::path(path).parent_path());
        if (!open_in_root(root, path, O_WRONLY | O_CREAT, 0644)) {
            throw SystemError("cannot make the file " + quote(path));
        }
    }
    for (const std::string& part : parts) {
        const std::array<timespec, 2> times{mount_point_time, mount_point_time};
        futimens(open_in_root(root, part, O_RDONLY).get(), times.data());
    }
    return open_in_root(root, path, O_PATH);
}

bool is_untouched_mount_point(const std::string& path) {
    struct stat status {};
    return lstat(path.c_str(), &status) == 0 && has_mount_point_time(status);
}

}  // namespace brolga::runtime

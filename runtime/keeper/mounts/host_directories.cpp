#include "runtime/keeper/mounts/host_directories.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/common/mounts.hpp"
#include "runtime/keeper/mounts/mount_tree.hpp"

namespace brolga::runtime {

namespace {

bool is_network_filesystem(std::string_view type) {
    constexpr std::array types{"9p",   "afs",   "autofs", "beegfs",   "ceph",
                               "cifs", "dvs",   "gpfs",   "lustre",   "nfs",
                               "nfs4", "panfs", "smb3",   "virtiofs", "wekafs"};
    return std::count(types.begin(), types.end(), type) > 0;
}

bool holds_data(const MountEntry& mount) {
    const std::vector<std::string> names = split(mount.point, '/');
    if (names.empty()) {
        return false;
    }
    if (names.size() == 1) {
        return !is_system_name(names[0]) && mount.type == "autofs";
    }
    return names[0] == "opt" || names[0] == "var" ? is_network_filesystem(mount.type)
                                                  : !is_system_name(names[0]);
}

/// Whether the image has nothing at `path`, and nothing but directories on the way to it.
bool is_vacant(int image, const std::filesystem::path& path) {
    if (open_in_root(image, path, O_PATH | O_NOFOLLOW) || errno != ENOENT) {
        return false;
    }
    return open_in_root(image, path.parent_path(), O_PATH | O_DIRECTORY) ||
           is_vacant(image, path.parent_path());
}

void bind_in_place(const Fd& directory, const std::string& path, bool read_only) {
    const Fd tree = clone_tree(directory.get(), "");
    if (!tree || !set_top_read_only(tree, read_only) || !attach_tree(tree, directory)) {
        throw SystemError("cannot mount on the container's " + quote(path));
    }
}

}  // namespace

std::set<std::string> host_data_directories() {
    std::set<std::string> directories;
    std::vector<std::string> points;
    for (const MountEntry& mount : mount_table()) {
        // An automounter may have thousands, which their parent speaks for.
        const auto holds_it = [&](const auto& point) { return is_within(mount.point, point); };
        if (holds_data(mount) && std::none_of(points.begin(), points.end(), holds_it)) {
            points.push_back(mount.point);
        }
    }
    directories.insert(points.begin(), points.end());
    // The listing has the types, so no filesystem is asked, and none can hang.
    for (const auto& entry : std::filesystem::directory_iterator("/")) {
        std::error_code unknown;
        if (!is_system_name(entry.path().filename().native()) &&
            (entry.is_symlink(unknown) || entry.is_directory(unknown))) {
            directories.insert(entry.path());
        }
    }
    return directories;
}

std::vector<StandIn> choose_stand_ins(const std::set<std::string>& hosts,
                                      const std::set<std::string>& own, int image) {
    std::vector<StandIn> chosen;
    for (const std::string& path : hosts) {
        const auto holds_it = [&](const StandIn& other) { return is_within(path, other.path); };
        const auto is_its_own = [&](const auto& other) {
            return other != "/" && is_within(path, other);
        };
        // useradd must be able to make a home.
        if (path == "/home" || std::any_of(chosen.begin(), chosen.end(), holds_it) ||
            std::any_of(own.begin(), own.end(), is_its_own) || !is_vacant(image, path)) {
            continue;
        }
        chosen.push_back({path});
        std::copy_if(own.begin(), own.end(), std::back_inserter(chosen.back().writable),
                     [&](const auto& other) { return is_within(other, path); });
    }
    return chosen;
}

void add_stand_in(int root, const StandIn& stand_in) {
    for (const std::string& path : stand_in.writable) {
        if (const Fd directory = open_in_root(root, path, O_PATH | O_DIRECTORY)) {
            bind_in_place(directory, path, false);
        }
    }
    bind_in_place(make_directories_in_root(root, stand_in.path), stand_in.path, true);
}

}  // namespace brolga::runtime

#include "runtime/layer/ledger.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <functional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/layer/mount_points.hpp"
#include "runtime/relay/caller.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

using Visit = std::function<void(const std::string&, const struct stat&)>;

/// Calls `visit` with the path in the container of each file and link at or below `path`, but for
/// bytecode, which can be made again.
void walk(const std::string& upper, const std::string& path, bool with_hidden, const Visit& visit) {
    struct stat status {};
    if (lstat((upper + path).c_str(), &status) != 0) {
        if (errno != ENOENT && errno != ENOTDIR) {
            throw SystemError("cannot examine the container's " + quote(path));
        }
    } else if (S_ISDIR(status.st_mode)) {
        std::error_code error;
        for (fs::directory_iterator entry(upper + path, error); !error && entry != fs::end(entry);
             entry.increment(error)) {
            const std::string name = entry->path().filename();
            // fuse-overlayfs marks what was deleted with such a name.
            if (!name.starts_with(with_hidden ? ".wh." : ".") && name != "__pycache__" &&
                !name.ends_with(".pyc")) {
                walk(upper, fs::path(path) / name, with_hidden, visit);
            }
        }
        // Another step of a named container may be removing it.
        if (error && error != std::errc::no_such_file_or_directory) {
            throw SystemError("cannot list the container's " + quote(path), error.value());
        }
    } else if (S_ISLNK(status.st_mode) ||
               (S_ISREG(status.st_mode) &&
                (status.st_size > 0 || !is_untouched_mount_point(upper + path)))) {
        visit(path, status);
    }
}

std::string stamp_of(const struct stat& status) {
    return fmt::format("{} {}.{}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

/// The largest directory around `file` that holds none of `places`; or else the file itself.
std::string outermost_folder(fs::path file, const std::set<std::string>& places) {
    const auto lies_in_parent = [&](const std::string& place) {
        return is_within(place, file.parent_path().native());
    };
    while (std::none_of(places.begin(), places.end(), lies_in_parent)) {
        file = file.parent_path();
    }
    return file;
}

}  // namespace

Variables find_leftovers(const WatchedLayer& layer, const std::string& view,
                         const std::string& home) {
    const Caller inside{.root = view + layer.root, .directory = "/"};
    const std::string upper = view + layer.upper;
    std::set<std::string> places;
    for (const std::string& place : layer.places) {
        places.insert(inside.resolve(place).value_or(place));
    }
    // To work in "/" does not make a result of everything that is installed.
    if (places.erase("/") > 0) {
        for (const auto& entry : fs::directory_iterator(upper)) {
            if (const std::string name = entry.path().filename(); !is_system_name(name)) {
                places.insert("/" + name);
            }
        }
    }
    Variables found;
    const Visit note = [&](const std::string& path, const struct stat& status) {
        if (std::string stamp = stamp_of(status); stamp != value_or(layer.settled, path)) {
            found[path] = std::move(stamp);
        }
    };
    // A home's hidden files are caches and settings, except in a folder of results, such as a Zarr
    // array.
    const std::string real_home = inside.resolve(home).value_or(home);
    for (const std::string& place : places) {
        walk(upper, place, place != "/root" && !is_within(real_home, place), note);
    }
    std::set<std::string> folders;
    for (const auto& entry : found) {
        folders.insert(outermost_folder(entry.first, places));
    }
    for (const std::string& folder : folders) {
        walk(upper, folder, true, note);
    }
    return found;
}

void settle_layer(WatchedLayer& layer, bool ran_entrypoint) {
    walk(layer.upper, "/", true, [&](const std::string& path, const struct stat& status) {
        if (!ran_entrypoint || S_ISLNK(status.st_mode) || status.st_size == 0 ||
            is_system_name(split(path, '/').at(0))) {
            layer.settled[path] = stamp_of(status);
        }
    });
}

}  // namespace brolga::runtime

#include "runtime/supervisor/layer_directory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "runtime/supervisor/local_disk.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

std::string own_prefix() {
    return fmt::format("brolga-{}-", getuid());
}

/// Directories are opened up first: the overlay and the job both leave some without permissions.
void remove_layer(const fs::path& layer) {
    std::error_code error;
    for (fs::recursive_directory_iterator entry(layer, error), end; !error && entry != end;
         entry.increment(error)) {
        if (!entry->is_symlink(error) && entry->is_directory(error)) {
            chmod(entry->path().c_str(), S_IRWXU);
        }
    }
    fs::remove_all(layer, error);
    if (error) {
        log::warn(fmt::format("cannot remove the writable layer {}: {}", quote(layer.string()),
                              error.message()));
    }
}

/// Empty if the directory is in use, is not ours, or has been removed meanwhile.
Fd lock_own_directory(const std::string& path) {
    Fd directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    const bool locked =
        directory && fstat(directory.get(), &status) == 0 && status.st_uid == getuid() &&
        flock(directory.get(), LOCK_EX | LOCK_NB) == 0 && access(path.c_str(), F_OK) == 0;
    return locked ? std::move(directory) : Fd();
}

/// A layer, or a broadcast's inbox. The parent may be /tmp, where the user has files of their own.
bool is_own_layer(const std::string& name) {
    const std::string prefix = own_prefix();
    return name.starts_with(prefix + "inbox-") ||
           (name.starts_with(prefix) && name.size() == prefix.size() + random_token().size() &&
            name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string::npos);
}

void sweep(const std::string& parent) {
    std::error_code error;
    for (fs::directory_iterator entry(parent, error), end; !error && entry != end;
         entry.increment(error)) {
        if (!is_own_layer(entry->path().filename())) {
            continue;
        }
        if (const Fd lock = lock_own_directory(entry->path())) {
            remove_layer(entry->path());
        }
    }
}

}  // namespace

LayerDirectory::LayerDirectory(const std::string& setting) {
    if (setting.starts_with('/')) {
        sweep(setting);
        if (!make_in(setting)) {
            throw SystemError("cannot make a writable layer in " + quote(setting), errno,
                              "an admin must set runtime.writable_dir to a directory of mode 1777");
        }
    } else if (setting.empty() && overlay_needs_disk()) {
        for (const char* parent : usual_layer_parents) {
            // What a crash has left may be why there is no room.
            sweep(parent);
            if (objection_to_layers(parent).empty() && make_in(parent)) {
                break;
            }
        }
    }
}

bool LayerDirectory::make_in(const std::string& parent) {
    // Another step's sweep can take a new directory before it is locked.
    for (int attempt = 0; attempt < 10; ++attempt) {
        std::string path = parent + "/" + own_prefix() + random_token();
        if (mkdir(path.c_str(), S_IRWXU) != 0) {
            break;
        }
        lock_ = lock_own_directory(path);
        if (lock_) {
            path_ = std::move(path);
            return true;
        }
    }
    return false;
}

LayerDirectory::~LayerDirectory() {
    if (lock_) {
        remove_layer(path_);
    }
}

void sweep_layers(const std::string& setting) {
    if (setting.starts_with('/')) {
        sweep(setting);
    } else if (setting.empty() && overlay_needs_disk()) {
        for (const char* parent : usual_layer_parents) {
            sweep(parent);
        }
    }
}

}  // namespace brolga::runtime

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

}  // namespace

LayerDirectory::LayerDirectory(const std::string& parent) {
    if (parent.empty()) {
        return;
    }
    sweep_layers(parent);
    // Another step's sweep can take a new directory before it is locked.
    for (int attempt = 0; attempt < 10 && !lock_; ++attempt) {
        path_ = parent + "/" + own_prefix() + random_token();
        if (mkdir(path_.c_str(), S_IRWXU) != 0) {
            break;
        }
        lock_ = lock_own_directory(path_);
    }
    if (!lock_) {
        throw SystemError("cannot make a writable layer in " + quote(parent), errno,
                          "an admin must check runtime.writable_dir in Brolga's configuration");
    }
}

LayerDirectory::~LayerDirectory() {
    if (lock_) {
        remove_layer(path_);
    }
}

void sweep_layers(const std::string& parent) {
    std::error_code error;
    for (fs::directory_iterator entry(parent, error), end; !error && entry != end;
         entry.increment(error)) {
        if (!entry->path().filename().string().starts_with(own_prefix())) {
            continue;
        }
        if (const Fd lock = lock_own_directory(entry->path())) {
            remove_layer(entry->path());
        }
    }
}

}  // namespace brolga::runtime

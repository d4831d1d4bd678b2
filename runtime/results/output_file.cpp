#include "runtime/results/output_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view partial_prefix = ".brolga-partial-";
constexpr std::string_view retired_prefix = ".brolga-replaced-";
/// Locks do not reach other nodes on every filesystem, but a file that is being written is new.
constexpr auto abandoned_after = std::chrono::hours(1);

/// It lasts until the file is closed. Where there are no locks, there is no more to be done.
void lock_for_reading(const Fd& file) {
    struct flock lock {
        .l_type = F_RDLCK
    };
    fcntl(file.get(), F_OFD_SETLK, &lock);
}

bool is_locked(const std::string& path) {
    const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    struct flock lock {
        .l_type = F_WRLCK
    };
    // Another user's file may be closed to us, and in use.
    return file ? fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK
                : errno == EACCES;
}

std::string retired_path(const fs::path& path, const struct stat& status) {
    return path.parent_path() / fmt::format("{}{}", retired_prefix, status.st_ino);
}

}  // namespace

OutputFile::OutputFile(const std::string& destination, const std::string& writer) {
    const fs::path directory = fs::path(destination).parent_path();
    hidden_path_ = directory / fmt::format("{}{}-{}", partial_prefix, writer, random_token());
    struct stat older {};
    const bool replaces = stat(destination.c_str(), &older) == 0;
    const mode_t mode = replaces ? 0600 : 0666;
    fd_.reset(open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
    if (!fd_) {
        fd_.reset(open(hidden_path_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
        is_named_ = true;
    }
    if (!fd_) {
        throw SystemError("cannot create " + quote(destination));
    }
    lock_for_reading(fd_);
    if (replaces) {
        // Another group must not get the rights of the older file's.
        const bool same_group = fchown(fd_.get(), -1, older.st_gid) == 0;
        fchmod(fd_.get(), older.st_mode & (same_group ? 0777 : 0707));
    }
}

OutputFile::~OutputFile() {
    if (is_named_) {
        unlink(hidden_path_.c_str());
    }
}

void OutputFile::publish(const std::string& path) {
    // Network filesystems report a full disk or quota only here.
    if (fsync(fd_.get()) != 0 && errno != EINVAL) {
        throw SystemError("cannot write to " + quote(path));
    }
    if (!is_named_ && linkat(AT_FDCWD, path_of(fd_).c_str(), AT_FDCWD, hidden_path_.c_str(),
                             AT_SYMLINK_FOLLOW) != 0) {
        throw SystemError("cannot create " + quote(path));
    }
    is_named_ = true;
    replace_image(path, hidden_path_);
    is_named_ = false;
}

void sweep_partial_files(const std::string& destination, const std::string& writer) {
    std::error_code error;
    for (fs::directory_iterator entry(fs::path(destination).parent_path(), error), end;
         !error && entry != end; entry.increment(error)) {
        const std::string name = entry->path().filename();
        std::error_code gone;
        if (name.starts_with(fmt::format("{}{}-", partial_prefix, writer))) {
            unlink(entry->path().c_str());
        } else if (name.starts_with(retired_prefix) ||
                   (name.starts_with(partial_prefix) &&
                    entry->last_write_time(gone) <
                        fs::file_time_type::clock::now() - abandoned_after)) {
            remove_if_unused(entry->path());
        }
    }
}

void replace_image(const std::string& path, const std::string& source) {
    if (struct stat older{}; lstat(path.c_str(), &older) == 0 && is_locked(path) &&
                             link(path.c_str(), retired_path(path, older).c_str()) != 0 &&
                             errno != EEXIST) {
        throw SystemError("cannot keep " + quote(path) + " for the job that is using it", errno,
                          "save to another file");
    }
    if (rename(source.c_str(), path.c_str()) != 0) {
        throw SystemError(fmt::format("cannot rename {} to {}", quote(source), quote(path)));
    }
}

ImageInUse use_image_file(const std::string& path) {
    Fd file = open_file(path, O_RDONLY);
    lock_for_reading(file);
    struct stat status {};
    fstat(file.get(), &status);
    const fs::path real = name_of(file);
    return {std::move(file), retired_path(real, status)};
}

void remove_if_unused(const std::string& retired_path) {
    if (access(retired_path.c_str(), F_OK) == 0 && !is_locked(retired_path)) {
        unlink(retired_path.c_str());
    }
}

}  // namespace brolga::runtime

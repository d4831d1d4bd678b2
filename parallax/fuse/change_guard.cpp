#include "parallax/fuse/change_guard.hpp"

#include <fcntl.h>
#include <sqfs/super.h>

#include "base/error.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/image_file/live_file.hpp"

namespace brolga::parallax::fuse {

namespace {

/// `touch` sets all three times to one instant, whereas a write leaves the time of access alone.
/// A read may then move that time, which is why the guard also looks before each.
bool was_touched(const struct stat& status) {
    const auto is_ctime = [&](const timespec& time) {
        return time.tv_sec == status.st_ctime && time.tv_nsec == status.st_ctim.tv_nsec;
    };
    return is_ctime(status.st_atim) && is_ctime(status.st_mtim);
}

/// Not fstat: each read outdates the time of access, for which a network filesystem would then ask
/// its server. A failure looks like a change.
struct stat size_and_time(int fd) {
    struct statx found {};
    statx(fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_MTIME, &found);
    struct stat status {};
    status.st_size = static_cast<off_t>(found.stx_size);
    status.st_mtim = {found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec};
    return status;
}

}  // namespace

ChangeGuard::ChangeGuard(int fd, std::string name, uint64_t offset, bool is_stored)
    : fd_(fd),
      name_(std::move(name)),
      offset_(offset),
      is_stored_(is_stored),
      status_(examine(fd, name_)),
      superblock_(superblock()) {}

std::string ChangeGuard::superblock() const {
    std::string bytes(sizeof(sqfs_super_t), '\0');
    bytes.resize(read_up_to(fd_, offset_, bytes.data(), bytes.size(), name_));
    return bytes;
}

void ChangeGuard::check() {
    struct stat now = size_and_time(fd_);
    const std::lock_guard lock(mutex_);
    if (looks_modified(status_, now)) {
        // Another thread may have accepted a touch since.
        now = examine(fd_, name_);
    }
    if (!has_changed_ && looks_modified(status_, now)) {
        has_changed_ = now.st_size != status_.st_size || !(is_stored_ || was_touched(now)) ||
                       superblock() != superblock_;
        status_ = now;
    }
    if (has_changed_) {
        throw Error("the image " + name_ + " was overwritten or cut short while in use",
                    "to replace an image that jobs are reading, write the new one under another "
                    "name and rename it with \"mv\"");
    }
}

}  // namespace brolga::parallax::fuse

#include "parallax/common/local_disk.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/error.hpp"

namespace brolga::parallax {

bool is_on_local_filesystem(int fd) {
    constexpr uint32_t zfs_magic = 0x2fc12fc1;
    struct statfs filesystem {};
    const auto type = static_cast<uint32_t>(fstatfs(fd, &filesystem) == 0 ? filesystem.f_type : 0);
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == zfs_magic || type == OVERLAYFS_SUPER_MAGIC || type == TMPFS_MAGIC;
}

BackgroundSync::BackgroundSync(int fd) {
    const ProgressCheck sync_if_grown = [fd, synced = off_t{0}]() mutable {
        constexpr off_t step = 32 << 20;
        if (struct stat status{}; fstat(fd, &status) == 0 && status.st_size >= synced + step) {
            synced = status.st_size;
            if (fdatasync(fd) != 0) {
                throw SystemError("cannot write the image");
            }
        }
    };
    if (is_on_local_filesystem(fd)) {
        worker_ =
            std::async(std::launch::async, [this, sync_if_grown] { end_.pop(sync_if_grown); });
    }
}

void BackgroundSync::finish() {
    end_.abandon();
    if (worker_.valid()) {
        worker_.get();
    }
}

}  // namespace brolga::parallax

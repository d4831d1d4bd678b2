#include "parallax/squashfs/library.hpp"

#include <fmt/core.h>
#include <sqfs/error.h>

#include <algorithm>
#include <utility>

#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax {

template <typename Action>
int SqfsFile::guarded(sqfs_file_t* file, Action action) noexcept {
    auto& self = *static_cast<SqfsFile*>(file);
    try {
        return action(self);
    } catch (...) {
        self.failure_ = std::current_exception();
        return SQFS_ERROR_IO;
    }
}

SqfsFile::SqfsFile(int fd, std::string name, uint64_t start, uint64_t size)
    : sqfs_file_t{}, fd_(fd), name_(std::move(name)), start_(start), size_(size) {
    read_at = [](sqfs_file_t* file, sqfs_u64 offset, void* buffer, size_t count) {
        return guarded(file, [&](SqfsFile& self) {
            const bool whole = offset <= self.size_ && count <= self.size_ - offset &&
                               read_up_to(self.fd_, self.start_ + offset,
                                          static_cast<char*>(buffer), count, self.name_) == count;
            if (whole && offset == 0 &&
                std::string_view(static_cast<char*>(buffer), count).starts_with(thin_magic)) {
                self.is_thin_ = true;
                std::copy_n("hsqs", thin_magic.size(), static_cast<char*>(buffer));
            }
            return whole ? 0 : SQFS_ERROR_OUT_OF_BOUNDS;
        });
    };
    write_at = [](sqfs_file_t* file, sqfs_u64 offset, const void* buffer, size_t count) {
        return guarded(file, [&](SqfsFile& self) {
            write_output(self.fd_, self.start_ + offset, {static_cast<const char*>(buffer), count});
            self.size_ = std::max<uint64_t>(self.size_, offset + count);
            return 0;
        });
    };
    get_size = [](const sqfs_file_t* file) -> sqfs_u64 {
        return static_cast<const SqfsFile*>(file)->size_;
    };
    truncate = [](sqfs_file_t*, sqfs_u64) -> int { return SQFS_ERROR_UNSUPPORTED; };
}

int SqfsFile::check(int result) {
    if (result >= 0) {
        return result;
    }
    if (failure_) {
        std::rethrow_exception(std::exchange(failure_, nullptr));
    }
    throw BadInput(
        fmt::format("its SquashFS structure is not valid (libsquashfs error {})", result));
}

sqfs_super_t read_superblock(SqfsFile& file) {
    sqfs_super_t super{};
    const uint64_t size = file.size();
    const int result = sqfs_super_read(&super, &file);
    if (result == SFQS_ERROR_SUPER_VERSION) {
        throw BadInput("it is not SquashFS version 4", "make it again with a current mksquashfs");
    }
    if (result == SQFS_ERROR_OUT_OF_BOUNDS || (result == 0 && super.bytes_used > size)) {
        throw BadInput(fmt::format("it is cut short, at {} of its {} bytes", size,
                                   std::max<uint64_t>(super.bytes_used, sizeof super)),
                       "copy it again, and check the disk quota");
    }
    file.check(result);
    // libsquashfs would ask for up to 64 GiB for their table, before it reads any of it.
    if (super.fragment_entry_count > super.bytes_used) {
        throw BadInput("its superblock counts more fragments than the file has bytes");
    }
    return super;
}

}  // namespace brolga::parallax

#pragma once

#include <sqfs/compressor.h>
#include <sqfs/io.h>
#include <sqfs/super.h>

#include <exception>
#include <memory>
#include <new>
#include <string>

#include "parallax/squashfs/thin.hpp"

// What libsquashfs needs from C++.
namespace brolga::parallax {

struct SqfsDestroy {
    void operator()(void* object) const { sqfs_destroy(object); }
};
struct SqfsFree {
    void operator()(void* memory) const { sqfs_free(memory); }
};
template <typename Object>
using SqfsObject = std::unique_ptr<Object, SqfsDestroy>;
template <typename Data>
using SqfsBuffer = std::unique_ptr<Data, SqfsFree>;

/// Owns what a `sqfs_*_create` gave, which is null only for want of memory.
template <typename Object>
SqfsObject<Object> own(Object* object) {
    if (object == nullptr) {
        throw std::bad_alloc();
    }
    return SqfsObject<Object>(object);
}

/// A libsquashfs file on a descriptor, with the filesystem at `start`. libsquashfs appends at
/// `size`, and may read nothing beyond it.
class SqfsFile : public sqfs_file_t {
public:
    /// `name` is what an error calls the file.
    SqfsFile(int fd, std::string name, uint64_t start, uint64_t size);

    uint64_t size() const { return size_; }
    void set_size(uint64_t size) { size_ = size; }
    /// Once the superblock has been read. libsquashfs is shown the usual magic number.
    bool is_thin() const { return is_thin_; }
    /// None unless it is thin.
    BaseFiles open_bases(const sqfs_super_t& super) const {
        return is_thin_ ? BaseFiles(fd_, name_, start_ + super.bytes_used) : BaseFiles();
    }
    /// Throws for the negative result of a libsquashfs call that used this file: what the system
    /// said if reading or writing failed, else `BadInput`. Gives any other result back.
    int check(int result);

private:
    template <typename Action>
    static int guarded(sqfs_file_t* file, Action action) noexcept;

    int fd_;
    std::string name_;
    uint64_t start_;
    uint64_t size_;
    bool is_thin_ = false;
    std::exception_ptr failure_;
};

/// Refuses a file that is cut short, or is not SquashFS 4.
sqfs_super_t read_superblock(SqfsFile& file);

}  // namespace brolga::parallax

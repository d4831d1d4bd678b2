#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <mutex>
#include <string>

namespace brolga::parallax::fuse {

/// Notices that an image file is being overwritten in place, so that a job is never given another
/// image's bytes. Renaming or deleting the file, or touching it, is no such change.
class ChangeGuard {
public:
    /// Nothing writes to a store's files, so with `is_stored` a new time alone means nothing.
    ChangeGuard(int fd, std::string name, uint64_t offset, bool is_stored);

    uint64_t file_size() const { return status_.st_size; }
    /// For before and after each read, from any thread. Once it has thrown, it always does.
    void check();

private:
    std::string superblock() const;

    const int fd_;
    const std::string name_;
    const uint64_t offset_;
    const bool is_stored_;
    std::mutex mutex_;
    struct stat status_;
    const std::string superblock_;
    bool has_changed_ = false;
};

}  // namespace brolga::parallax::fuse

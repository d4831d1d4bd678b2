#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "base/fd.hpp"

namespace brolga {

/// A file written under a temporary name and then renamed, so that a reader sees the old file or
/// the whole new one. Without `commit`, nothing is left.
class AtomicFile {
public:
    /// The temporary file is ".NAME.tmp-RANDOM", beside `path`.
    explicit AtomicFile(std::string path, mode_t mode = 0666);
    AtomicFile(const AtomicFile&) = delete;
    AtomicFile& operator=(const AtomicFile&) = delete;
    ~AtomicFile();

    /// Open for reading and writing.
    int fd() const { return fd_.get(); }
    const std::string& temporary_path() const { return temporary_; }
    void commit();

private:
    std::string path_;
    std::string temporary_;
    Fd fd_;
};

void write_file_atomically(const std::string& path, std::string_view contents, mode_t mode = 0666);

/// A new directory that is removed, with its contents, when this object goes.
class TemporaryDirectory {
public:
    /// Under `parent`, or the system's temporary directory if that is empty.
    explicit TemporaryDirectory(const std::string& parent = {});
    TemporaryDirectory(const TemporaryDirectory&) = delete;
    TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
    ~TemporaryDirectory();

    const std::string& path() const { return path_; }

private:
    std::string path_;
};

/// Sixteen random hexadecimal digits, for names that must not collide between nodes.
std::string random_token();

}  // namespace brolga

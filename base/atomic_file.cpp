#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/random.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga {

AtomicFile::AtomicFile(std::string path, mode_t mode) : path_(std::move(path)) {
    const std::filesystem::path destination(path_);
    // The name is cut so that the additions fit in NAME_MAX.
    const std::string name = destination.filename().string().substr(0, 200);
    temporary_ = destination.parent_path() / fmt::format(".{}.tmp-{}", name, random_token());
    fd_.reset(open(temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!fd_) {
        throw SystemError("cannot create " + quote(path_));
    }
}

AtomicFile::~AtomicFile() {
    if (!temporary_.empty()) {
        unlink(temporary_.c_str());
    }
}

void AtomicFile::commit() {
    // Network filesystems report a full disk or quota only here.
    if (fsync(fd_.get()) != 0 && errno != EINVAL) {
        throw SystemError("cannot write to " + quote(path_));
    }
    if (rename(temporary_.c_str(), path_.c_str()) != 0) {
        throw SystemError("cannot create " + quote(path_));
    }
    temporary_.clear();
}

void write_file_atomically(const std::string& path, std::string_view contents, mode_t mode) {
    AtomicFile file(path, mode);
    write_all(file.fd(), contents, quote(path));
    file.commit();
}

TemporaryDirectory::TemporaryDirectory(const std::string& parent) {
    const std::string base =
        parent.empty() ? std::filesystem::temp_directory_path().string() : parent;
    path_ = base + "/brolga-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) {
        throw SystemError("cannot make a directory in " + quote(base));
    }
}

TemporaryDirectory::~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

std::string random_token() {
    uint64_t value = 0;
    if (getrandom(&value, sizeof value, 0) != sizeof value) {
        throw SystemError("cannot get random bytes");
    }
    return fmt::format("{:016x}", value);
}

}  // namespace brolga

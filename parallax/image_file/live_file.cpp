#include "parallax/image_file/live_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/file_io.hpp"

namespace brolga::parallax {

namespace {

/// A file's times move in steps, so a write this soon after the last may leave them as they were.
constexpr time_t timestamp_step_seconds = 2;

/// One pass over a file, which remembers what it saw.
class Reading final : public Content {
public:
    Reading(int fd, std::string_view name, const struct stat& status)
        : fd_(fd), name_(name), has_holes_(status.st_blocks * 512 < status.st_size) {}

    void read(char* buffer, size_t size) override {
        const size_t count = read_up_to(fd_, offset_, buffer, size, name_);
        std::fill(buffer + count, buffer + size, '\0');
        is_whole_ = is_whole_ && count == size;
        checksum_ = checksum({buffer, size}, checksum_);
        offset_ += size;
    }

    bool skip_hole(size_t size) override {
        if (!has_holes_) {
            return false;
        }
        const off_t data = lseek(fd_, static_cast<off_t>(offset_), SEEK_DATA);
        const bool is_hole =
            data < 0 ? errno == ENXIO : static_cast<uint64_t>(data) >= offset_ + size;
        offset_ += is_hole ? size : 0;
        return is_hole;
    }

    /// Reads as a `DataWriter` does, but keeps nothing.
    void skim(uint64_t size, size_t block_size) {
        std::string block(std::min<uint64_t>(size, block_size), '\0');
        while (offset_ < size) {
            const size_t count = std::min<uint64_t>(size - offset_, block_size);
            if (size < block_size || !skip_hole(count)) {
                read(block.data(), count);
            }
        }
    }

    bool is_whole() const { return is_whole_; }
    bool agrees_with(const Reading& other) const {
        return is_whole_ && other.is_whole_ && checksum_ == other.checksum_;
    }

private:
    int fd_;
    std::string_view name_;
    bool has_holes_;
    bool is_whole_ = true;
    uint32_t checksum_ = 0;
    uint64_t offset_ = 0;
};

}  // namespace

struct stat examine(int fd, std::string_view name) {
    struct stat status {};
    if (fstat(fd, &status) != 0) {
        const int code = errno;
        throw SystemError(fmt::format("cannot examine {}", name), code);
    }
    return status;
}

bool looks_modified(const struct stat& before, const struct stat& after) {
    return before.st_size != after.st_size || before.st_mtime != after.st_mtime ||
           before.st_mtim.tv_nsec != after.st_mtim.tv_nsec;
}

std::optional<Location> store_one_version(Snapshot& snapshot, const Header& header, int fd,
                                          const struct stat& status, size_t block_size,
                                          bool may_grow) {
    const std::string name = quote("/" + header.path);
    const bool is_recent = std::abs(time(nullptr) - status.st_ctime) <= timestamp_step_seconds;
    Reading stored(fd, name, status);
    const Location location = snapshot.store(header, stored);
    if (!is_recent && stored.is_whole() && !looks_modified(status, examine(fd, name))) {
        return location;
    }
    Reading again(fd, name, status);
    again.skim(header.size, block_size);
    const struct stat after = examine(fd, name);
    const bool has_grown = after.st_size > status.st_size;
    return stored.agrees_with(again) && (!looks_modified(status, after) || (may_grow && has_grown))
               ? std::optional(location)
               : std::nullopt;
}

}  // namespace brolga::parallax

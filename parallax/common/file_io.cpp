#include "parallax/common/file_io.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/crc.h>
#include <unistd.h>

#include "base/error.hpp"

namespace brolga::parallax {

size_t read_up_to(int fd, uint64_t offset, char* buffer, size_t size, std::string_view name) {
    size_t done = 0;
    while (done < size) {
        const ssize_t count = TEMP_FAILURE_RETRY(
            pread(fd, buffer + done, size - done, static_cast<off_t>(offset + done)));
        if (count < 0) {
            const int code = errno;
            throw SystemError(fmt::format("cannot read {}", name), code);
        }
        if (count == 0) {
            break;
        }
        done += count;
    }
    return done;
}

void write_output(int fd, uint64_t offset, std::string_view data) {
    while (!data.empty()) {
        const ssize_t count =
            TEMP_FAILURE_RETRY(pwrite(fd, data.data(), data.size(), static_cast<off_t>(offset)));
        if (count < 0) {
            const int code = errno;
            const bool full = code == ENOSPC || code == EDQUOT;
            throw SystemError("cannot write the image", code,
                              full ? "free some space there, or choose another place for it" : "");
        }
        data.remove_prefix(count);
        offset += count;
    }
}

void start_writeback(int fd, uint64_t& started, uint64_t end) {
    constexpr uint64_t step = 16 << 20;
    // Whole steps only, as writing to a page that is on its way to the disk may have to wait.
    end -= end % step;
    if (end > started) {
        sync_file_range(fd, static_cast<off_t>(started), static_cast<off_t>(end - started),
                        SYNC_FILE_RANGE_WRITE);
        started = end;
    }
}

uint32_t checksum(std::string_view data, uint32_t so_far) {
    return crc32_gzip_refl(so_far, reinterpret_cast<const unsigned char*>(data.data()),
                           data.size());
}

}  // namespace brolga::parallax

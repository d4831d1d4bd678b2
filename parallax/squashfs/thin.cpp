#include "parallax/squashfs/thin.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqfs/super.h>

#include <climits>
#include <filesystem>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t superblock_size = sizeof(sqfs_super_t);

std::string read_at(int fd, uint64_t offset, size_t most, const std::string& name) {
    std::string bytes(most, '\0');
    bytes.resize(read_up_to(fd, offset, bytes.data(), most, name));
    return bytes;
}

uint64_t offset_in_file(uint64_t address) {
    return address & ((uint64_t{1} << file_number_shift) - 1);
}

}  // namespace

bool is_thin_file(const std::string& path) {
    const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    return file && read_at(file.get(), 0, thin_magic.size(), quote(path)) == thin_magic;
}

std::string thin_trailer(const std::vector<BaseLink>& bases) {
    std::string trailer(1, static_cast<char>(bases.size()));
    for (const auto& [path, reference] : bases) {
        trailer += read_at(open_file(path, O_RDONLY).get(), 0, superblock_size, quote(path));
        trailer += reference + '\0';
    }
    return trailer;
}

BaseFiles::BaseFiles(int thin_fd, const std::string& name, uint64_t trailer_start) {
    namespace fs = std::filesystem;
    const std::string trailer =
        read_at(thin_fd, trailer_start, 1 + max_bases * (superblock_size + PATH_MAX), name);
    const size_t count = trailer.empty() ? 0 : static_cast<uint8_t>(trailer[0]);
    // Of the file itself, which may have been opened through a link.
    std::error_code ignored;
    const fs::path directory =
        fs::read_symlink(fmt::format("/proc/self/fd/{}", thin_fd), ignored).parent_path();
    for (size_t at = 1; files_.empty() || files_.size() < count;) {
        const size_t end = trailer.find('\0', at + superblock_size);
        if (count == 0 || count > max_bases || end == std::string::npos) {
            throw BadInput("its list of bases is not valid");
        }
        const std::string path =
            (directory / trailer.substr(at + superblock_size, end - at - superblock_size))
                .lexically_normal();
        File file{quote(path), Fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC))};
        if (!file.fd) {
            const int code = errno;
            throw SystemError(
                fmt::format("cannot open {}, on which the thin image {} rests", file.name, name),
                code,
                "use the image by its name; for a file that stands alone, use \"brolga convert\"");
        }
        if (read_at(file.fd.get(), 0, superblock_size, file.name) !=
            trailer.substr(at, superblock_size)) {
            throw BadInput("its base " + file.name + " is not the file that it was made on");
        }
        files_.push_back(std::move(file));
        at = end + 1;
    }
}

void BaseFiles::read(uint64_t address, std::span<char> out) const {
    if (file_number(address) > files_.size()) {
        throw BadInput("it refers to data beyond its end");
    }
    const File& file = files_.at(file_number(address) - 1);
    if (read_up_to(file.fd.get(), offset_in_file(address), out.data(), out.size(), file.name) !=
        out.size()) {
        throw BadInput("its base " + file.name + " is cut short");
    }
}

void BaseFiles::expect(uint64_t address, uint64_t size) const {
    if (file_number(address) <= files_.size()) {
        posix_fadvise(files_.at(file_number(address) - 1).fd.get(),
                      static_cast<off_t>(offset_in_file(address)), static_cast<off_t>(size),
                      POSIX_FADV_WILLNEED);
    }
}

}  // namespace brolga::parallax

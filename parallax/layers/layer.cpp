#include <fcntl.h>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/layers/layer.hpp"

namespace brolga::parallax {

namespace {

class FileStream final : public ByteStream {
public:
    FileStream(const std::string& path, uint64_t offset, uint64_t size)
        : name_(quote(path)), fd_(open_file(path, O_RDONLY)), offset_(offset), left_(size) {
        posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
    }

    size_t read(char* buffer, size_t size) override {
        const size_t count =
            read_up_to(fd_.get(), offset_, buffer, std::min<uint64_t>(size, left_), name_);
        offset_ += count;
        left_ -= count;
        return count;
    }

private:
    std::string name_;
    Fd fd_;
    uint64_t offset_;
    uint64_t left_;
};

}  // namespace

std::unique_ptr<ByteStream> open_file_stream(const std::string& path, uint64_t offset,
                                             std::optional<uint64_t> size) {
    return std::make_unique<FileStream>(path, offset, size.value_or(UINT64_MAX));
}

}  // namespace brolga::parallax

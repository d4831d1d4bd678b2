#include "parallax/convert/framed.hpp"

#include <fmt/core.h>
#include <zstd.h>

#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t checksum_size = 8;
constexpr size_t frame_size = 1 << 20;
/// A frame ends with the record that fills it, and the largest record is an entry's text.
constexpr size_t max_frame_size = 32 << 20;

std::string checksum_text(std::string_view frames) {
    return fmt::format("{:08x}", checksum(frames));
}

void require(bool condition) {
    if (!condition) {
        throw BadInput("it is damaged");
    }
}

}  // namespace

void Encoder::number(uint64_t value) {
    if (pending_.size() >= frame_size) {
        end_frame();
    }
    for (; value >= 0x80; value >>= 7) {
        pending_ += static_cast<char>(value | 0x80);
    }
    pending_ += static_cast<char>(value);
}

void Encoder::text(std::string_view value) {
    number(value.size());
    pending_ += value;
}

void Encoder::end_frame() {
    std::string frame(ZSTD_compressBound(pending_.size()), '\0');
    const size_t size =
        ZSTD_compress(frame.data(), frame.size(), pending_.data(), pending_.size(), 1);
    if (ZSTD_isError(size) != 0) {
        throw Error("cannot compress the layer index");
    }
    frames_.append(frame, 0, size);
    pending_.clear();
}

std::string Encoder::finish() {
    end_frame();
    return std::move(frames_.insert(0, checksum_text(frames_)));
}

Decoder::Decoder(std::string_view encoded) {
    require(encoded.size() > checksum_size);
    frames_ = encoded.substr(checksum_size);
    require(encoded.starts_with(checksum_text(frames_)));
}

uint64_t Decoder::number(uint64_t most) {
    if (unread_.empty()) {
        next_frame();
    }
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        require(!unread_.empty() && shift < 63);
        const auto byte = static_cast<uint8_t>(unread_.front());
        unread_.remove_prefix(1);
        value |= uint64_t{byte & 0x7fU} << shift;
        if (byte < 0x80) {
            require(value <= most);
            return value;
        }
    }
}

std::string_view Decoder::text() {
    const uint64_t size = number();
    require(size <= unread_.size());
    const std::string_view value = unread_.substr(0, size);
    unread_.remove_prefix(size);
    return value;
}

void Decoder::next_frame() {
    const size_t length = ZSTD_findFrameCompressedSize(frames_.data(), frames_.size());
    require(ZSTD_isError(length) == 0);
    const auto size = ZSTD_getFrameContentSize(frames_.data(), length);
    require(size <= max_frame_size);
    frame_.resize(size);
    require(ZSTD_decompress(frame_.data(), size, frames_.data(), length) == size);
    frames_.remove_prefix(length);
    unread_ = frame_;
}

}  // namespace brolga::parallax

#include "parallax/layers/decompression.hpp"

#include <fmt/core.h>
#include <isa-l/igzip_lib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <new>

#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

using namespace std::string_view_literals;

class Decoder : public ByteStream {
public:
    explicit Decoder(ChunkSource source) : source_(std::move(source)) {}

protected:
    /// False once the source has ended.
    bool has_input() {
        if (input_.empty()) {
            input_ = source_();
        }
        return !input_.empty();
    }

    std::string_view input_;

private:
    ChunkSource source_;
};

class GzipDecoder final : public Decoder {
public:
    using Decoder::Decoder;

    size_t read(char* buffer, size_t size) override {
        while (true) {
            const bool more_input = has_input();
            if (!in_member_) {
                if (!more_input) {
                    return 0;
                }
                begin_member();
                continue;
            }
            state_.next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(input_.data()));
            state_.avail_in = input_.size();
            state_.next_out = reinterpret_cast<uint8_t*>(buffer);
            state_.avail_out = size;
            if (isal_inflate(&state_) != ISAL_DECOMP_OK) {
                throw BadInput("its gzip data is damaged");
            }
            input_.remove_prefix(input_.size() - state_.avail_in);
            in_member_ = state_.block_state != ISAL_BLOCK_FINISH;
            if (state_.avail_out < size) {
                return size - state_.avail_out;
            }
            if (in_member_ && !more_input) {
                throw BadInput("its gzip data is cut short");
            }
        }
    }

private:
    unsigned next_byte() {
        if (!has_input()) {
            throw BadInput("its gzip data is cut short");
        }
        const auto byte = static_cast<uint8_t>(input_.front());
        input_.remove_prefix(1);
        return byte;
    }

    void skip(unsigned count) {
        for (; count > 0; --count) {
            next_byte();
        }
    }

    // The header (RFC 1952) is read here so that it may straddle two chunks at any byte.
    void begin_member() {
        constexpr unsigned has_crc = 2, has_extra = 4, has_name = 8, has_comment = 16;
        if (next_byte() != 0x1f || next_byte() != 0x8b || next_byte() != 8) {
            throw BadInput("its gzip data is followed by something else");
        }
        const unsigned flags = next_byte();
        skip(6);
        if ((flags & has_extra) != 0) {
            const unsigned low = next_byte();
            skip(low | next_byte() << 8);
        }
        for (const unsigned text : {has_name, has_comment}) {
            while ((flags & text) != 0 && next_byte() != 0) {
            }
        }
        skip((flags & has_crc) != 0 ? 2 : 0);
        isal_inflate_init(&state_);
        state_.crc_flag = ISAL_GZIP_NO_HDR_VER;
        in_member_ = true;
    }

    inflate_state state_{};
    bool in_member_ = false;
};

class ZstdDecoder final : public Decoder {
public:
    explicit ZstdDecoder(ChunkSource source) : Decoder(std::move(source)) {
        if (!context_) {
            throw std::bad_alloc();
        }
    }

    size_t read(char* buffer, size_t size) override {
        while (true) {
            const bool more_input = has_input();
            if (!more_input && !in_frame_) {
                return 0;
            }
            ZSTD_inBuffer in{input_.data(), input_.size(), 0};
            ZSTD_outBuffer out{buffer, size, 0};
            const size_t result = ZSTD_decompressStream(context_.get(), &out, &in);
            if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge) {
                throw BadInput("its zstd window is larger than the limit of 128 MiB",
                               "compress the layer without --long");
            }
            if (ZSTD_isError(result) != 0) {
                throw BadInput(
                    fmt::format("its zstd data is damaged: {}", ZSTD_getErrorName(result)));
            }
            input_.remove_prefix(in.pos);
            in_frame_ = result != 0;
            if (out.pos > 0) {
                return out.pos;
            }
            if (in_frame_ && !more_input) {
                throw BadInput("its zstd data is cut short");
            }
        }
    }

private:
    std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
    bool in_frame_ = false;
};

}  // namespace

Encoding detect_encoding(std::string_view start) {
    if (start.starts_with("\x1f\x8b\x08")) {
        return Encoding::gzip;
    }
    const bool skippable_frame =
        start.size() >= 4 && (start[0] & 0xf0) == 0x50 && start.substr(1, 3) == "\x2a\x4d\x18";
    if (start.starts_with("\x28\xb5\x2f\xfd") || skippable_frame) {
        return Encoding::zstd;
    }
    const bool xz = start.starts_with("\3757zXZ\0"sv);
    if (xz || (start.size() >= 10 && start.starts_with("BZh") && start.substr(4, 6) == "1AY&SY")) {
        throw BadInput(fmt::format("it is compressed with {}, which OCI images do not use",
                                   xz ? "xz" : "bzip2"),
                       "push the image again with gzip or zstd layers");
    }
    return Encoding::plain;
}

std::unique_ptr<ByteStream> make_decoder(Encoding encoding, ChunkSource source) {
    if (encoding == Encoding::gzip) {
        return std::make_unique<GzipDecoder>(std::move(source));
    }
    return std::make_unique<ZstdDecoder>(std::move(source));
}

}  // namespace brolga::parallax

#include "parallax/convert/squashfs.hpp"

#include <fmt/core.h>
#include <lzo/lzo1x.h>
#include <sqfs/error.h>

#include <array>
#include <bit>

#include "base/text.hpp"
#include "parallax/convert/entry.hpp"
#include "parallax/convert/file_io.hpp"

namespace brolga::parallax {

namespace {

struct CompressorFacts {
    Compressor compressor;
    const char* name;
    SQFS_COMPRESSOR id;
    int lowest_level;
    int highest_level;
};

constexpr std::array<CompressorFacts, 4> compressors{{
    {Compressor::zstd, "zstd", SQFS_COMP_ZSTD, 1, 22},
    {Compressor::lz4, "lz4", SQFS_COMP_LZ4, 0, 1},
    {Compressor::gzip, "gzip", SQFS_COMP_GZIP, 1, 9},
    {Compressor::xz, "xz", SQFS_COMP_XZ, 0, 9},
}};

const CompressorFacts& facts_of(Compressor compressor) {
    return compressors.at(static_cast<size_t>(compressor));
}

SqfsObject<sqfs_compressor_t> create(const sqfs_compressor_config_t& config) {
    sqfs_compressor_t* compressor = nullptr;
    if (sqfs_compressor_create(&config, &compressor) != 0) {
        const char* name = sqfs_compressor_name_from_id(static_cast<SQFS_COMPRESSOR>(config.id));
        throw Error(fmt::format("this machine's libsquashfs cannot use {} with {}-byte blocks",
                                name != nullptr ? name : "that compressor", config.block_size));
    }
    return own(compressor);
}

/// Gives 0, "store it as it is", for any block that did not shrink. By themselves, libsquashfs's
/// LZ4 lets a block grow, which unsquashfs rejects, and its zstd fails if the result does not fit.
struct ShrinkingCompressor : sqfs_compressor_t {
    explicit ShrinkingCompressor(SqfsObject<sqfs_compressor_t> wrapped)
        : sqfs_compressor_t{}, inner(std::move(wrapped)) {
        base.destroy = [](sqfs_object_t* self) {
            delete static_cast<ShrinkingCompressor*>(reinterpret_cast<sqfs_compressor_t*>(self));
        };
        write_options = [](sqfs_compressor_t* self, sqfs_file_t* file) {
            return inner_of(self)->write_options(inner_of(self), file);
        };
        do_block = [](sqfs_compressor_t* self, const sqfs_u8* in, sqfs_u32 size, sqfs_u8* out,
                      sqfs_u32 room) {
            const sqfs_s32 result = inner_of(self)->do_block(inner_of(self), in, size, out, room);
            return result > 0 && static_cast<sqfs_u32>(result) < size ? result : 0;
        };
    }

    static sqfs_compressor_t* inner_of(sqfs_compressor_t* self) {
        return static_cast<ShrinkingCompressor*>(self)->inner.get();
    }

    SqfsObject<sqfs_compressor_t> inner;
};

SqfsObject<sqfs_compressor_t> make_lzo_decompressor() {
    if (lzo_init() != LZO_E_OK) {
        throw Error("liblzo2 does not work on this machine");
    }
    auto lzo = std::make_unique<sqfs_compressor_t>();
    lzo->base.destroy = [](sqfs_object_t* self) {
        delete reinterpret_cast<sqfs_compressor_t*>(self);
    };
    lzo->do_block = [](sqfs_compressor_t*, const sqfs_u8* in, sqfs_u32 size, sqfs_u8* out,
                       sqfs_u32 room) -> sqfs_s32 {
        lzo_uint length = room;
        if (lzo1x_decompress_safe(in, size, out, &length, nullptr) != LZO_E_OK) {
            return SQFS_ERROR_COMPRESSOR;
        }
        return static_cast<sqfs_s32>(length);
    };
    return own(lzo.release());
}

}  // namespace

template <typename Action>
int SqfsFile::guarded(sqfs_file_t* file, Action action) noexcept {
    auto& self = *static_cast<SqfsFile*>(file);
    try {
        return action(self);
    } catch (...) {
        self.failure_ = std::current_exception();
        return SQFS_ERROR_IO;
    }
}

SqfsFile::SqfsFile(int fd, std::string name, uint64_t start, uint64_t size)
    : sqfs_file_t{}, fd_(fd), name_(std::move(name)), start_(start), size_(size) {
    read_at = [](sqfs_file_t* file, sqfs_u64 offset, void* buffer, size_t count) {
        return guarded(file, [&](SqfsFile& self) {
            const bool whole = offset <= self.size_ && count <= self.size_ - offset &&
                               read_up_to(self.fd_, self.start_ + offset,
                                          static_cast<char*>(buffer), count, self.name_) == count;
            return whole ? 0 : SQFS_ERROR_OUT_OF_BOUNDS;
        });
    };
    write_at = [](sqfs_file_t* file, sqfs_u64 offset, const void* buffer, size_t count) {
        return guarded(file, [&](SqfsFile& self) {
            write_output(self.fd_, self.start_ + offset, {static_cast<const char*>(buffer), count});
            self.size_ = std::max<uint64_t>(self.size_, offset + count);
            return 0;
        });
    };
    get_size = [](const sqfs_file_t* file) -> sqfs_u64 {
        return static_cast<const SqfsFile*>(file)->size_;
    };
    truncate = [](sqfs_file_t*, sqfs_u64) -> int { return SQFS_ERROR_UNSUPPORTED; };
}

int SqfsFile::check(int result) {
    if (result >= 0) {
        return result;
    }
    if (failure_) {
        std::rethrow_exception(std::exchange(failure_, nullptr));
    }
    throw BadInput(
        fmt::format("its SquashFS structure is not valid (libsquashfs error {})", result));
}

sqfs_super_t read_superblock(SqfsFile& file) {
    sqfs_super_t super{};
    const uint64_t size = file.size();
    const int result = sqfs_super_read(&super, &file);
    if (result == SFQS_ERROR_SUPER_VERSION) {
        throw BadInput("it is not SquashFS version 4", "make it again with a current mksquashfs");
    }
    if (result == SQFS_ERROR_OUT_OF_BOUNDS || (result == 0 && super.bytes_used > size)) {
        throw BadInput(fmt::format("it is cut short, at {} of its {} bytes", size,
                                   std::max<uint64_t>(super.bytes_used, sizeof super)),
                       "copy it again, and check the disk quota");
    }
    file.check(result);
    return super;
}

Compressor parse_compressor(const std::string& name) {
    for (const CompressorFacts& facts : compressors) {
        if (name == facts.name) {
            return facts.compressor;
        }
    }
    throw Error("there is no compressor called " + quote(name), "use zstd, lz4, gzip or xz");
}

SQFS_COMPRESSOR compressor_id(Compressor compressor) {
    return facts_of(compressor).id;
}

SqfsObject<sqfs_compressor_t> make_compressor(const ConvertSettings& settings) {
    const CompressorFacts& facts = facts_of(settings.compressor);
    if (!std::has_single_bit(settings.block_size) || settings.block_size < SQFS_MIN_BLOCK_SIZE ||
        settings.block_size > SQFS_MAX_BLOCK_SIZE) {
        throw Error(fmt::format("a SquashFS block cannot have {} bytes", settings.block_size),
                    "use a power of two from 4096 to 1048576");
    }
    if (settings.level < 0 || settings.level > facts.highest_level) {
        throw Error(fmt::format("{} has no level {}", facts.name, settings.level),
                    fmt::format("use 0 for its fastest, or up to {}", facts.highest_level));
    }
    // To libsquashfs, LZ4 has no levels, only a flag for its slower mode.
    const bool lz4 = settings.compressor == Compressor::lz4;
    sqfs_compressor_config_t config{};
    sqfs_compressor_config_init(&config, facts.id, settings.block_size,
                                lz4 && settings.level > 0 ? SQFS_COMP_FLAG_LZ4_HC : 0);
    config.level = lz4 ? 0 : std::max(settings.level, facts.lowest_level);
    return own<sqfs_compressor_t>(new ShrinkingCompressor(create(config)));
}

SqfsObject<sqfs_compressor_t> make_decompressor(const sqfs_super_t& super) {
    if (super.compression_id == SQFS_COMP_LZO) {
        return make_lzo_decompressor();
    }
    sqfs_compressor_config_t config{};
    sqfs_compressor_config_init(&config, static_cast<SQFS_COMPRESSOR>(super.compression_id),
                                std::max<size_t>(super.block_size, 8192),
                                SQFS_COMP_FLAG_UNCOMPRESS);
    return create(config);
}

}  // namespace brolga::parallax

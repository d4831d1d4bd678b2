#include "parallax/squashfs/compressor.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <lzo/lzo1x.h>
#include <sqfs/error.h>

#include <array>
#include <bit>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

namespace {

struct CompressorFacts {
    const char* name;
    SQFS_COMPRESSOR id;
    int lowest_level;
    int highest_level;
};

/// In the order of `Compressor`.
constexpr std::array<CompressorFacts, 4> compressors{{
    {"zstd", SQFS_COMP_ZSTD, 1, 22},
    {"lz4", SQFS_COMP_LZ4, 0, 1},
    {"gzip", SQFS_COMP_GZIP, 1, 9},
    {"xz", SQFS_COMP_XZ, 0, 9},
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

/// Gives 0, "store it as it is", for any block that did not shrink. By itself, libsquashfs's LZ4
/// lets a block grow, which unsquashfs rejects.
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
            return result < static_cast<sqfs_s32>(size) ? result : 0;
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

SQFS_COMPRESSOR compressor_id(Compressor compressor) {
    return facts_of(compressor).id;
}

std::optional<Compressor> compressor_of(const std::string& path) try {
    const Fd fd = open_file(path, O_RDONLY);
    SqfsFile file(fd.get(), path, 0, UINT64_MAX);
    const int id = read_superblock(file).compression_id;
    const auto* found = std::find_if(compressors.begin(), compressors.end(),
                                     [&](const CompressorFacts& facts) { return facts.id == id; });
    return found == compressors.end()
               ? std::nullopt
               : std::optional(static_cast<Compressor>(found - compressors.begin()));
} catch (const Error&) {
    return std::nullopt;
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

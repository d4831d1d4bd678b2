#pragma once

#include <sqfs/compressor.h>

#include "parallax/common/convert_settings.hpp"
#include "parallax/squashfs/library.hpp"

namespace brolga::parallax {

/// Refuses settings that SquashFS cannot have. Its `do_block` gives a smaller size, 0 for a
/// block that does not shrink, or a negative error.
SqfsObject<sqfs_compressor_t> make_compressor(const ConvertSettings& settings);
/// For any SquashFS 4 image, including LZO, which is Enroot's default and which libsquashfs lacks.
SqfsObject<sqfs_compressor_t> make_decompressor(const sqfs_super_t& super);
SQFS_COMPRESSOR compressor_id(Compressor compressor);
/// Of a file that Brolga wrote; nothing if it cannot be read.
std::optional<Compressor> compressor_of(const std::string& path);

}  // namespace brolga::parallax

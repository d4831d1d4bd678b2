#pragma once

#include <cstdint>
#include <string>

namespace brolga::parallax {

enum class Compressor { zstd, lz4, gzip, xz };

/// From "zstd", "lz4", "gzip" or "xz".
Compressor parse_compressor(const std::string& name);

inline constexpr size_t max_layers = 1000;
/// 2 TiB at the usual block size. The FUSE server needs 13 bytes for each block of an open file.
inline constexpr uint64_t max_file_blocks = 1 << 24;

/// Past any of these, an image is refused.
struct ConvertLimits {
    /// Of all layers together, uncompressed.
    uint64_t max_bytes = uint64_t{512} << 30;
    /// Archive entries in all layers together, hidden ones too.
    uint64_t max_entries = 5'000'000;
    /// Their names, link targets and extended attributes.
    uint64_t max_name_bytes = uint64_t{1} << 30;
    /// The layers may expand to `max_ratio` times their compressed size, plus `ratio_allowance`.
    uint64_t max_ratio = 200;
    uint64_t ratio_allowance = uint64_t{16} << 30;
};

struct ConvertSettings {
    Compressor compressor = Compressor::zstd;
    /// 0 is the compressor's fastest.
    int level = 0;
    /// False stores the blocks of large files as they are, like mksquashfs's -noD.
    bool compress_data = true;
    /// A power of two from 4 KiB to 1 MiB.
    uint32_t block_size = 128 << 10;
    /// Compressing threads; 0 follows the process's CPU affinity and cgroup limits.
    unsigned threads = 0;
    ConvertLimits limits;
};

}  // namespace brolga::parallax

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"

// Flattening an image's layers into SquashFS in one pass. See docs/internals/storage.md.
namespace brolga::parallax {

/// A blob's bytes, from its start. It is read on one of the converter's own threads.
class ByteStream {
public:
    virtual ~ByteStream() = default;
    /// Waits for some bytes and gives their number; 0 only at the end. What it throws, `convert`
    /// throws unchanged.
    virtual size_t read(char* buffer, size_t size) = 0;
    /// Called from another thread when the conversion gives up: a `read` that waits, now or later,
    /// must return or throw soon.
    virtual void interrupt() noexcept {}
};

/// `size` bytes of a file from `offset`, or all the rest.
std::unique_ptr<ByteStream> open_file_stream(const std::string& path, uint64_t offset = 0,
                                             std::optional<uint64_t> size = {});

/// A tar archive, plain or compressed with gzip or zstd; its first bytes tell which.
struct Layer {
    /// "sha256:..." of the blob as it is served. Empty where the source has none.
    std::string digest;
    /// The blob's length; 0 if unknown.
    uint64_t size = 0;
    /// "sha256:..." of the uncompressed tar. Without one, the layer is never reused.
    std::string diff_id;
    /// Drops eStargz's own files from the root.
    bool estargz = false;
    /// Called on the thread that called `convert`, perhaps while other layers are being read. It
    /// may be called a second time, for data that only proved necessary later.
    std::function<std::unique_ptr<ByteStream>()> open;
};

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

struct ConvertProgress {
    /// The position in `layers` of the blob that is being read, and how much of it has been.
    size_t layer = 0;
    uint64_t layer_bytes = 0;
    /// Blob bytes read so far, of all that are known to be needed.
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
};

/// A stored image whose finished blocks may be copied. One that is damaged, has gone, shares no
/// layer or was written with other settings does no harm: its layers are opened instead.
struct ReuseBase {
    std::string image_path;
    /// The `ConvertResult::index` that came with that file.
    std::string index;
};

struct ConvertRequest {
    /// Oldest first, as in a manifest.
    std::vector<Layer> layers;
    /// The image's configuration, which is embedded at `embedded_config_path` unless empty.
    std::string config_json;
    ConvertSettings settings;
    std::optional<ReuseBase> base;
    /// With many CPUs, layers are decompressed side by side into nameless files here, if it suits.
    std::string spool_directory;
    /// Called often, on the thread that called `convert`. It may throw.
    std::function<void(const ConvertProgress&)> on_progress;
    /// Once true, `convert` throws `Cancelled` within a fraction of a second.
    const std::atomic<bool>* cancel = nullptr;
};

struct ConvertResult {
    /// Of the file written.
    uint64_t image_bytes = 0;
    /// Inodes in the image, and the total size of its regular files.
    uint64_t files = 0;
    uint64_t content_bytes = 0;
    /// How many times a blob was opened, and how much was copied from the base instead.
    size_t layers_opened = 0;
    uint64_t reused_bytes = 0;
    /// Every layer's headers and where its data went, to keep beside the image for `ReuseBase`.
    /// Binary, with a checksum of its own; empty if there were no layers.
    std::string index;
};

class Cancelled : public Error {
public:
    Cancelled() : Error("the conversion was interrupted") {}
};

inline constexpr const char* embedded_config_path = "/.brolga-image.json";

/// The positions in `request.layers` that `convert` will open, in that order: newest first, a
/// repeated layer once, none that the base supplies. Seldom, it goes on to open others.
std::vector<size_t> layers_to_open(const ConvertRequest& request);

/// Writes the image to `out_fd`, an empty regular file open for reading and writing, and does not
/// sync it. If this throws, the file holds nothing of use. No thread outlives the call.
ConvertResult convert(const ConvertRequest& request, int out_fd);

}  // namespace brolga::parallax

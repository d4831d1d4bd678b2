#pragma once

#include <map>
#include <memory>
#include <vector>

#include "parallax/common/channel.hpp"
#include "parallax/common/thread_group.hpp"
#include "parallax/layers/entry.hpp"
#include "parallax/squashfs/data_map.hpp"
#include "parallax/squashfs/small_files.hpp"

struct sqfs_compressor_t;

namespace brolga::parallax {

/// Turns files into SquashFS data blocks. A pool of threads compresses batches of blocks, and one
/// more writes them in the order given, so the bytes do not depend on the number of threads.
/// Identical files are stored once; small ones, once in each layer.
class DataWriter {
public:
    /// Appends to `fd` and `map`; nobody else may touch either until this object has finished.
    DataWriter(int fd, DataMap& map, const ConvertSettings& settings, ProgressCheck check_progress);
    ~DataWriter();

    /// Reads `size` bytes, at least one, from `content`. `path` is for messages.
    Location add(Content& content, uint64_t size, std::string_view path);
    /// Called after each layer. A rebuild copies whole fragment blocks, so a file must never be
    /// stored in a block that holds another layer's.
    void end_layer();
    /// Waits until everything is written.
    void finish();

private:
    struct Block;
    struct Batch;

    Location add_small(Content& content, size_t size);
    void close_fragment();
    /// The batch being filled, with room for one more block.
    Batch& open_batch();
    void submit();
    void compress(Batch& batch, sqfs_compressor_t& compressor) const;
    void write(const Batch& batch);
    void share_earlier_copy(Piece& piece, uint64_t earlier);
    void stop();

    int fd_;
    DataMap& map_;
    ConvertSettings settings_;
    ProgressCheck check_progress_;
    std::vector<std::unique_ptr<Batch>> batches_;
    Channel<Batch*> idle_, to_compress_, to_write_;

    // The caller's thread only.
    Batch* batch_ = nullptr;
    uint32_t next_piece_;
    std::vector<char> fragment_;
    size_t fragment_size_ = 0;
    uint32_t fragment_piece_ = 0;
    SmallFiles small_files_;

    // The writing thread only: where pieces start, by length and checksum, and how far the disk has
    // been asked to catch up.
    std::map<std::pair<uint64_t, uint32_t>, uint64_t> written_;
    uint64_t flushed_ = 0;

    ThreadGroup workers_{[this] { stop(); }};
};

}  // namespace brolga::parallax

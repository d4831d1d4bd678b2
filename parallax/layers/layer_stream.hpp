#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "parallax/common/channel.hpp"
#include "parallax/common/thread_group.hpp"
#include "parallax/layers/decompression.hpp"
#include "parallax/layers/layer.hpp"

namespace brolga::parallax {

/// One pass over a layer's uncompressed bytes. The end is only reached if the blob's size and both
/// digests were right.
class TarStream {
public:
    virtual ~TarStream() = default;
    /// Valid until the next call; empty only at the end.
    virtual std::string_view next(const ProgressCheck& check_progress) = 0;
    /// How much of the blob has been read.
    virtual uint64_t blob_bytes() const = 0;
};

/// Three threads run ahead of the caller: one reads and hashes the blob, one decompresses, and one
/// hashes the result.
class LayerStream final : public TarStream {
public:
    explicit LayerStream(const Layer& layer);

    std::string_view next(const ProgressCheck& check_progress) override;
    uint64_t blob_bytes() const override { return blob_bytes_; }

private:
    struct Chunk;
    using Pool = Channel<Chunk*>;
    /// An empty one marks the end.
    struct Chunk {
        std::unique_ptr<char[]> data;
        size_t size = 0;
        Pool* home = nullptr;

        std::string_view bytes() const { return {data.get(), size}; }
        void release() { home->push(this); }
    };

    void read_blob();
    void decode();
    void hash_tar();
    void stop();

    const Layer& layer_;
    std::unique_ptr<ByteStream> blob_;
    std::vector<Chunk> chunks_;
    Pool blob_pool_, tar_pool_;
    Channel<Chunk*> to_decode_, to_hash_, to_parse_;
    /// Set before the first chunk is passed on.
    Encoding encoding_ = Encoding::plain;
    std::atomic<uint64_t> blob_bytes_ = 0;
    std::atomic<bool> blob_ended_ = false;
    Chunk* current_ = nullptr;
    ThreadGroup workers_{[this] { stop(); }};
};

}  // namespace brolga::parallax

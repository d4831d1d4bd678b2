#include "parallax/layers/layer_stream.hpp"

#include <fmt/core.h>

#include "parallax/common/errors.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

namespace {

/// Large enough that waking a thread costs nothing, small enough to stay in cache between stages.
constexpr size_t chunk_size = 256 << 10;
constexpr size_t chunks_per_pool = 16;

/// Short only at the end of the stream.
size_t fill(ByteStream& stream, char* buffer) {
    size_t size = 0;
    while (size < chunk_size) {
        const size_t count = stream.read(buffer + size, chunk_size - size);
        if (count == 0) {
            break;
        }
        size += count;
    }
    return size;
}

void check_digest(std::string_view what, const std::string& wanted, const std::string& found) {
    if (!wanted.empty() && wanted != found) {
        throw BadInput(fmt::format("its {} should be {}, but is {}", what, wanted, found),
                       "the image is damaged at its source or on the way; try again, then have it "
                       "pushed again");
    }
}

/// Older writers of zstd:chunked, such as skopeo 1.9, drop the zeros with which tar fills its last
/// record, but keep the diff ID of the whole. Such zeros change no file.
void check_diff_id(const std::string& wanted, Sha256& hash) {
    constexpr size_t most_padding = 1 << 20;
    const std::string block(512, '\0');
    const std::string found = hash.so_far();
    for (size_t added = 0; !wanted.empty() && found != wanted && added < most_padding;
         added += block.size()) {
        hash.update(block);
        if (hash.so_far() == wanted) {
            return;
        }
    }
    check_digest("diff ID", wanted, found);
}

}  // namespace

LayerStream::LayerStream(const Layer& layer)
    : layer_(layer), blob_(layer.open()), chunks_(2 * chunks_per_pool) {
    for (size_t index = 0; index < chunks_.size(); ++index) {
        Chunk& chunk = chunks_[index];
        chunk.data = std::make_unique_for_overwrite<char[]>(chunk_size);
        chunk.home = index < chunks_per_pool ? &blob_pool_ : &tar_pool_;
        chunk.release();
    }
    workers_.start("read", [this] { read_blob(); });
    workers_.start("decompress", [this] { decode(); });
    workers_.start("hash", [this] { hash_tar(); });
}

void LayerStream::stop() {
    for (auto* channel : {&blob_pool_, &tar_pool_, &to_decode_, &to_hash_, &to_parse_}) {
        channel->abandon();
    }
    if (!blob_ended_) {
        blob_->interrupt();
    }
}

void LayerStream::read_blob() {
    Sha256 hash;
    while (Chunk* chunk = blob_pool_.pop().value_or(nullptr)) {
        const size_t size = blob_ended_ ? 0 : fill(*blob_, chunk->data.get());
        chunk->size = size;
        if (!layer_.digest.empty() || !layer_.diff_id.empty()) {
            hash.update(chunk->bytes());
        }
        const uint64_t total = blob_bytes_ += size;
        if (layer_.size != 0 && total > layer_.size) {
            throw BadInput(fmt::format("it is longer than its stated {} bytes", layer_.size));
        }
        // The last chunk is checked before it is passed on, so that the clearest fault comes first.
        std::string digest;
        if (size < chunk_size && !blob_ended_.exchange(true)) {
            if (total < layer_.size) {
                throw BadInput(
                    fmt::format("it is cut short, at {} of its {} bytes", total, layer_.size));
            }
            digest = hash.finish();
            check_digest("digest", layer_.digest, digest);
        }
        if (total == size && size > 0) {
            encoding_ = detect_encoding(chunk->bytes());
        }
        if (encoding_ == Encoding::plain && !digest.empty()) {
            check_digest("diff ID", layer_.diff_id, digest);
        }
        (encoding_ == Encoding::plain ? to_parse_ : to_decode_).push(chunk);
        if (size == 0) {
            return;
        }
    }
}

void LayerStream::decode() {
    Chunk* input = to_decode_.pop().value_or(nullptr);
    if (input == nullptr) {
        return;
    }
    bool first = true;
    const auto decoder = make_decoder(encoding_, [&] {
        if (!std::exchange(first, false) && input->size > 0) {
            input->release();
            input = to_decode_.pop().value_or(nullptr);
            if (input == nullptr) {
                throw Cancelled();
            }
        }
        return input->bytes();
    });
    while (Chunk* output = tar_pool_.pop().value_or(nullptr)) {
        const size_t size = fill(*decoder, output->data.get());
        output->size = size;
        to_hash_.push(output);
        if (size == 0) {
            return;
        }
    }
}

void LayerStream::hash_tar() {
    Sha256 hash;
    while (Chunk* chunk = to_hash_.pop().value_or(nullptr)) {
        if (chunk->size == 0) {
            check_diff_id(layer_.diff_id, hash);
        } else if (!layer_.diff_id.empty()) {
            hash.update(chunk->bytes());
        }
        to_parse_.push(chunk);
    }
}

std::string_view LayerStream::next(const ProgressCheck& check_progress) {
    if (current_ != nullptr) {
        if (current_->size == 0) {
            return {};
        }
        std::exchange(current_, nullptr)->release();
    }
    current_ = workers_.receive(to_parse_, check_progress);
    return current_->bytes();
}

}  // namespace brolga::parallax

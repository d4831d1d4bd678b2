#include "parallax/push/blob.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <future>

#include "base/fd_path.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/resources.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t block_bytes = 1 << 20;
constexpr size_t remembered_blocks = 20;

/// By zlib, since ISA-L's output depends on the processor.
std::string gzip_member(std::string data) {
    constexpr int level = 2;
    constexpr int window_with_gzip_header = MAX_WBITS + 16;
    z_stream stream{};
    if (deflateInit2(&stream, level, Z_DEFLATED, window_with_gzip_header, 8, Z_DEFAULT_STRATEGY) !=
        Z_OK) {
        throw std::bad_alloc();
    }
    const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, deflateEnd);
    std::string member(deflateBound(&stream, data.size()), '\0');
    stream.next_in = reinterpret_cast<Bytef*>(data.data());
    stream.avail_in = data.size();
    stream.next_out = reinterpret_cast<Bytef*>(member.data());
    stream.avail_out = member.size();
    if (deflate(&stream, Z_FINISH) != Z_STREAM_END) {
        throw Error("zlib cannot compress a layer");
    }
    member.resize(stream.total_out);
    return member;
}

Blob blob_of_file(Descriptor descriptor, Fd file) {
    return {std::move(descriptor), [file = std::make_shared<Fd>(std::move(file))] {
                return open_file_stream(path_of(*file));
            }};
}

}  // namespace

Blob blob_of_text(const std::string& text, const std::string& media_type) {
    return blob_of_file({media_type, sha256_digest(text), text.size()}, make_memory_file(text));
}

Blob gzip_layer(const std::function<void(const ChunkSink&)>& write, const std::string& directory) {
    Fd file = make_nameless_file(directory);
    Descriptor descriptor{"application/vnd.oci.image.layer.v1.tar+gzip"};
    Sha256 hash;
    // Each block is a gzip member of its own, so the bytes do not depend on the number of threads.
    std::deque<std::future<std::string>> members;
    std::string block;
    const auto submit = [&](size_t left_running) {
        throw_if_interrupted();
        members.push_back(std::async(std::launch::async, gzip_member, std::exchange(block, {})));
        for (; members.size() > left_running; members.pop_front()) {
            const std::string member = members.front().get();
            write_all(file.get(), member, "a temporary file in " + quote(directory));
            hash.update(member);
            descriptor.size += member.size();
        }
    };
    const size_t threads = compressing_threads({});
    write([&](std::string_view data) {
        while (!data.empty()) {
            if (block.size() == block_bytes) {
                submit(threads);
            }
            const std::string_view part = data.substr(0, block_bytes - block.size());
            block += part;
            data.remove_prefix(part.size());
        }
    });
    submit(0);
    descriptor.digest = hash.finish();
    return blob_of_file(descriptor, std::move(file));
}

BlobReader::BlobReader(const Blob& blob)
    : blob_(blob), progress_("layer " + short_digest(blob.descriptor.digest)) {}

void BlobReader::read_at(uint64_t offset, char* buffer, size_t size) {
    if (offset / block_bytes < first_block_) {
        stream_.reset();
        blocks_.clear();
        first_block_ = 0;
        hash_ = {};
    }
    position_ = offset + size;
    while (offset < position_) {
        while (offset / block_bytes >= first_block_ + blocks_.size()) {
            read_block();
        }
        const size_t count = blocks_[offset / block_bytes - first_block_].copy(
            buffer, position_ - offset, offset % block_bytes);
        buffer += count;
        offset += count;
    }
    progress_.update(position_, blob_.descriptor.size);
}

void BlobReader::copy_to(const ChunkSink& sink) {
    std::string block;
    while (position_ < blob_.descriptor.size) {
        block.resize(std::min<uint64_t>(block_bytes, blob_.descriptor.size - position_));
        read(block.data(), block.size());
        sink(block);
    }
}

void BlobReader::read_block() try {
    throw_if_interrupted();
    const Descriptor& expected = blob_.descriptor;
    const uint64_t left = expected.size - (first_block_ + blocks_.size()) * block_bytes;
    if (!stream_) {
        stream_ = blob_.open();
    }
    std::string block(std::min<uint64_t>(left, block_bytes), '\0');
    for (size_t done = 0, count = 0; done < block.size(); done += count) {
        count = stream_->read(&block[done], block.size() - done);
        if (count == 0) {
            throw Error(fmt::format("the layer {} is cut short", short_digest(expected.digest)));
        }
    }
    hash_.update(block);
    if (left == block.size() && hash_.finish() != expected.digest) {
        throw Error(
            fmt::format("the layer {} does not match its digest", short_digest(expected.digest)));
    }
    blocks_.push_back(std::move(block));
    if (blocks_.size() > remembered_blocks) {
        blocks_.pop_front();
        ++first_block_;
    }
} catch (const Error& error) {
    throw_if_interrupted();
    if (blob_.is_from_origin) {
        throw OriginLost(error.what());
    }
    throw;
}

}  // namespace brolga::parallax

#include "parallax/fuse/volume.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqfs/block.h>
#include <zstd.h>

#include <algorithm>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/user_cache.hpp"
#include "parallax/layers/entry.hpp"
#include "parallax/prefetch/prefetcher.hpp"
#include "parallax/squashfs/compressor.hpp"
#include "parallax/squashfs/library.hpp"

namespace brolga::parallax::fuse {

/// What one thread needs to decompress a block.
class Volume::Unpacker {
public:
    explicit Unpacker(const sqfs_super_t& super) {
        // libsquashfs would set zstd up again for every block.
        if (super.compression_id != SQFS_COMP_ZSTD) {
            other_ = make_decompressor(super);
        } else if (zstd_.reset(ZSTD_createDCtx()); !zstd_) {
            throw std::bad_alloc();
        }
    }

    std::span<char> input(size_t size) {
        input_.resize(std::max(input_.size(), size));
        return {input_.data(), size};
    }

    /// 0 if the input is not valid.
    size_t unpack(std::span<const char> in, std::span<char> out) {
        if (zstd_) {
            const size_t size =
                ZSTD_decompressDCtx(zstd_.get(), out.data(), out.size(), in.data(), in.size());
            return ZSTD_isError(size) != 0 ? 0 : size;
        }
        return std::max(
            0, other_->do_block(other_.get(), reinterpret_cast<const sqfs_u8*>(in.data()),
                                in.size(), reinterpret_cast<sqfs_u8*>(out.data()), out.size()));
    }

private:
    std::vector<char> input_;
    std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> zstd_{nullptr, ZSTD_freeDCtx};
    SqfsObject<sqfs_compressor_t> other_;
};

Volume::Volume(const std::string& path, uint64_t offset, bool is_stored)
    : name_(quote(path)),
      fd_(open_file(path, O_RDONLY)),
      offset_(offset),
      guard_(fd_.get(), name_, offset, is_stored),
      key_(image_file_key(fd_.get(), path, offset, is_stored)) {
    const uint64_t size = guard_.file_size() - std::min(offset, guard_.file_size());
    SqfsFile file(fd_.get(), name_, offset, size);
    super_ = read_superblock(file);
    bases_ = file.open_bases(super_);
    idle_unpackers_.push_back(std::make_unique<Unpacker>(super_));
}

Volume::~Volume() = default;

uint64_t Volume::attach(Fd file, std::string name, prefetch::Source::File facts) {
    attached_.push_back(facts);
    return bases_.add(std::move(file), std::move(name));
}

bool Volume::contains(uint64_t address) const {
    return file_number(address) == 0 ? address <= super_.bytes_used
                                     : file_number(address) <= bases_.size();
}

prefetch::Source Volume::source() const {
    prefetch::Source source{
        .key = key_,
        .read = [this](uint64_t start, std::span<char> out) { read_stored(start, out); },
        .expect = [this](uint64_t start, uint64_t size) { expect_stored(start, size); }};
    for (uint64_t number = 0; number <= bases_.size() - attached_.size(); ++number) {
        sqfs_super_t super{};
        const std::span bytes(reinterpret_cast<char*>(&super), sizeof super);
        read_stored(number << file_number_shift, bytes);
        source.files.push_back({checksum({bytes.data(), bytes.size()}), super.bytes_used});
    }
    source.files.insert(source.files.end(), attached_.begin(), attached_.end());
    return source;
}

void Volume::read(uint64_t start, std::span<char> out) const {
    // An address that is not in the image is for `read_stored` to refuse.
    if (prefetcher_ != nullptr && contains(start) && contains(start + out.size())) {
        return prefetcher_->read(start, out);
    }
    read_stored(start, out);
}

void Volume::expect(uint64_t start, uint64_t size) const {
    return prefetcher_ != nullptr ? prefetcher_->expect(start, size) : expect_stored(start, size);
}

bool Volume::may_guess(uint64_t start, uint64_t size) const {
    return prefetcher_ == nullptr || prefetcher_->may_guess(start, size);
}

void Volume::read_stored(uint64_t start, std::span<char> out) const {
    if (file_number(start) != 0) {
        return bases_.read(start, out);
    }
    if (start > super_.bytes_used || out.size() > super_.bytes_used - start) {
        throw BadInput("it refers to data beyond its end");
    }
    guard_.check();
    const size_t count = read_up_to(fd_.get(), offset_ + start, out.data(), out.size(), name_);
    guard_.check();
    if (count != out.size()) {
        throw BadInput("it was cut short while in use");
    }
}

void Volume::expect_stored(uint64_t start, uint64_t size) const {
    if (file_number(start) != 0) {
        return bases_.expect(start, size);
    }
    posix_fadvise(fd_.get(), static_cast<off_t>(offset_ + start), static_cast<off_t>(size),
                  POSIX_FADV_WILLNEED);
}

size_t Volume::unpack(uint64_t start, size_t size, std::span<char> out) const {
    std::unique_ptr<Unpacker> unpacker;
    if (const std::lock_guard lock(mutex_); !idle_unpackers_.empty()) {
        unpacker = std::move(idle_unpackers_.back());
        idle_unpackers_.pop_back();
    }
    if (!unpacker) {
        unpacker = std::make_unique<Unpacker>(super_);
    }
    const std::span<char> packed = unpacker->input(size);
    read(start, packed);
    const size_t length = unpacker->unpack(packed, out);
    if (length == 0) {
        throw BadInput(fmt::format("its block at byte {} cannot be decompressed", offset_ + start));
    }
    const std::lock_guard lock(mutex_);
    idle_unpackers_.push_back(std::move(unpacker));
    return length;
}

std::shared_ptr<Volume::MetadataBlock> Volume::metadata(uint64_t start) const {
    return metadata_.get(start, [&] {
        constexpr uint16_t uncompressed = 0x8000;
        uint16_t header = 0;
        read(start, {reinterpret_cast<char*>(&header), sizeof header});
        const size_t size = header & ~uncompressed;
        if (size == 0 || size > SQFS_META_BLOCK_SIZE) {
            throw BadInput(fmt::format("its table at byte {} is not valid", offset_ + start));
        }
        auto block = std::make_shared<MetadataBlock>();
        block->next = start + sizeof header + size;
        if ((header & uncompressed) != 0) {
            block->bytes.resize(size);
            read(start + sizeof header, block->bytes);
        } else {
            block->bytes.resize(SQFS_META_BLOCK_SIZE);
            block->bytes.resize(unpack(start + sizeof header, size, block->bytes));
        }
        return block;
    });
}

Cursor Cursor::at_entry(const Volume& volume, uint64_t list, uint32_t index, size_t entry_size) {
    const uint64_t position = uint64_t{index} * entry_size;
    uint64_t block = 0;
    volume.read(list + position / SQFS_META_BLOCK_SIZE * sizeof block,
                {reinterpret_cast<char*>(&block), sizeof block});
    return {volume, block, position % SQFS_META_BLOCK_SIZE};
}

void Cursor::read(std::span<char> out) {
    while (!out.empty()) {
        if (!block_ || offset_ == block_->bytes.size()) {
            offset_ = block_ ? 0 : offset_;
            block_ = volume_->metadata(next_);
            next_ = block_->next;
        }
        if (offset_ > block_->bytes.size()) {
            throw BadInput("it refers to a place outside its tables");
        }
        const size_t count = block_->bytes.copy(out.data(), out.size(), offset_);
        offset_ += count;
        out = out.subspan(count);
    }
}

std::string Cursor::text(size_t size) {
    std::string result(size, '\0');
    read(result);
    return result;
}

}  // namespace brolga::parallax::fuse

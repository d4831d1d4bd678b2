#pragma once

#include <sqfs/super.h>

#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "parallax/fuse/cache.hpp"
#include "parallax/fuse/change_guard.hpp"
#include "parallax/prefetch/source.hpp"
#include "parallax/squashfs/thin.hpp"

namespace brolga::parallax::prefetch {
class Prefetcher;
}

// Serving a SquashFS image through FUSE. libsquashfs's readers belong to one thread, keep one block
// and search from the start, so only its structures and decompressors are used here.
namespace brolga::parallax::fuse {

static_assert(std::endian::native == std::endian::little, "structures are read as they are stored");

/// The bytes and blocks of an image, for any number of threads. Damage is `BadInput`.
class Volume {
public:
    /// The SquashFS starts `offset` bytes into the file.
    Volume(const std::string& path, uint64_t offset, bool is_stored = false);
    ~Volume();

    const sqfs_super_t& super() const { return super_; }

    /// Its `image_file_key`.
    const std::string& key() const { return key_; }
    /// As `BaseFiles::add`, before any thread reads.
    uint64_t attach(Fd file, std::string name, prefetch::Source::File facts);
    /// The bytes in the store, past any prefetcher. It refers to this object.
    prefetch::Source source() const;
    /// Before any other thread reads.
    void read_through(prefetch::Prefetcher& prefetcher) { prefetcher_ = &prefetcher; }

    bool contains(uint64_t address) const;
    void read(uint64_t start, std::span<char> out) const;
    /// Asks the store for these bytes now, in one request, without waiting for them.
    void expect(uint64_t start, uint64_t size) const;
    /// Whether they are cheap enough to be read before anyone asks.
    bool may_guess(uint64_t start, uint64_t size) const;
    /// Decompresses the `size` bytes at `start`, and gives the length of the result.
    size_t unpack(uint64_t start, size_t size, std::span<char> out) const;

private:
    friend class Cursor;
    class Unpacker;
    struct MetadataBlock {
        std::string bytes;
        uint64_t next = 0;
        size_t weight() const { return bytes.capacity(); }
    };

    std::shared_ptr<MetadataBlock> metadata(uint64_t start) const;
    void read_stored(uint64_t start, std::span<char> out) const;
    void expect_stored(uint64_t start, uint64_t size) const;

    std::string name_;
    Fd fd_;
    uint64_t offset_;
    mutable ChangeGuard guard_;
    std::string key_;
    prefetch::Prefetcher* prefetcher_ = nullptr;
    sqfs_super_t super_{};
    BaseFiles bases_;
    std::vector<prefetch::Source::File> attached_;
    mutable Cache<MetadataBlock> metadata_{8 << 20};
    mutable std::mutex mutex_;
    mutable std::vector<std::unique_ptr<Unpacker>> idle_unpackers_;
};

/// Reads on through the blocks of one of an image's tables.
class Cursor {
public:
    /// A reference has the block's distance from `table` in its upper 48 bits, and the offset in
    /// that block in the rest.
    Cursor(const Volume& volume, uint64_t table, uint64_t reference)
        : volume_(&volume), next_(table + (reference >> 16)), offset_(reference & 0xffff) {}
    /// At an entry of a table whose blocks are listed at `list`.
    static Cursor at_entry(const Volume& volume, uint64_t list, uint32_t index, size_t entry_size);

    void read(std::span<char> out);
    std::string text(size_t size);

    template <typename Record>
    Record next() {
        Record record{};
        read({reinterpret_cast<char*>(&record), sizeof record});
        return record;
    }

private:
    const Volume* volume_;
    std::shared_ptr<Volume::MetadataBlock> block_;
    uint64_t next_;
    size_t offset_;
};

}  // namespace brolga::parallax::fuse

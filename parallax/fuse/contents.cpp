#include "parallax/fuse/contents.hpp"

#include <fmt/core.h>
#include <sqfs/block.h>
#include <sys/stat.h>

#include <algorithm>

#include "parallax/common/errors.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax::fuse {

namespace {

/// Bytes to decompress ahead of a sequential reader, unless there are CPUs for more.
constexpr size_t usual_ahead = 2 << 20;
/// What a network filesystem usually carries in one request.
constexpr uint64_t fetch_size = 1 << 20;
/// A large read at a random place makes a short run of blocks too, which is no reason to go on.
constexpr size_t min_run = 6;

size_t size_on_disk(uint32_t stored_size) {
    return SQFS_ON_DISK_BLOCK_SIZE(stored_size);
}

bool is_compressed(uint32_t stored_size) {
    return size_on_disk(stored_size) != 0 && SQFS_IS_BLOCK_COMPRESSED(stored_size);
}

}  // namespace

struct Contents::Block {
    std::unique_ptr<char[]> data;
    size_t room = 0;
    size_t size = 0;
    std::atomic<size_t> given = 0;

    size_t weight() const { return room; }
};

/// Where a file's blocks are, and how far each has got.
struct Contents::File {
    enum State : uint8_t { untouched, unpacked, requested };

    File(const Volume& volume, Inode inode)
        : size(inode.size), fragment_offset(inode.fragment_offset) {
        const uint32_t block_size = volume.super().block_size;
        const bool has_tail = size % block_size != 0;
        const bool shares_tail = has_tail && inode.fragment != Inode::none;
        const uint64_t count = size / block_size + (has_tail && !shares_tail ? 1 : 0);
        if (!S_ISREG(inode.mode) || count > max_file_blocks) {
            throw BadInput(
                fmt::format("one of its files exceeds the limit of {} blocks", max_file_blocks));
        }
        if (count > 0 && !volume.contains(inode.start)) {
            throw BadInput("one of its files starts beyond its end");
        }
        for (uint64_t start = inode.start; starts.size() < count;) {
            starts.push_back(start);
            start += size_on_disk(stored_sizes.emplace_back(inode.rest.next<uint32_t>()));
        }
        states = std::vector<std::atomic<State>>(count);
        if (shares_tail) {
            if (inode.fragment >= volume.super().fragment_entry_count) {
                throw BadInput("one of its files ends in a block that does not exist");
            }
            fragment = Cursor::at_entry(volume, volume.super().fragment_table_start, inode.fragment,
                                        sizeof fragment)
                           .next<sqfs_fragment_t>();
        }
    }

    size_t weight() const { return sizeof *this + starts.capacity() * 13; }

    uint64_t size;
    std::vector<uint64_t> starts;
    std::vector<uint32_t> stored_sizes;
    std::vector<std::atomic<State>> states;
    /// Where the last `fetch` ended.
    std::atomic<uint64_t> fetched = 0;
    sqfs_fragment_t fragment{};
    uint32_t fragment_offset;
};

Contents::Contents(const Volume& volume, size_t budget, unsigned cpus)
    : volume_(volume),
      block_size_(volume.super().block_size),
      max_blocks_ahead_(std::min(std::max<size_t>(2 * size_t{cpus}, usual_ahead / block_size_),
                                 budget / 4 / block_size_)),
      blocks_(budget),
      spare_cpus_(static_cast<int>(cpus)) {}

std::shared_ptr<Contents::Block> Contents::block(uint64_t start, uint32_t stored_size) {
    return blocks_.get(start, [&] {
        if (size_on_disk(stored_size) > block_size_) {
            throw BadInput("one of its data blocks is too long");
        }
        auto made = std::make_shared<Block>();
        made->room = block_size_;
        made->data = std::make_unique_for_overwrite<char[]>(block_size_);
        made->size =
            volume_.unpack(start, size_on_disk(stored_size), {made->data.get(), block_size_});
        return made;
    });
}

std::string_view Contents::part_of_block(uint64_t start, uint32_t stored_size, size_t offset,
                                         std::span<char> room, Reading& reading) {
    const auto check_length = [&](size_t length) {
        if (offset + room.size() > length) {
            throw BadInput("one of its data blocks is too short");
        }
    };
    if (is_compressed(stored_size)) {
        Block& unpacked = *reading.blocks_.emplace_back(block(start, stored_size));
        check_length(unpacked.size);
        if ((unpacked.given += room.size()) >= unpacked.size) {
            blocks_.forget(start);
        }
        return {unpacked.data.get() + offset, room.size()};
    }
    if (size_on_disk(stored_size) == 0) {
        std::fill(room.begin(), room.end(), '\0');
    } else {
        check_length(size_on_disk(stored_size));
        volume_.read(start + offset, room);
    }
    return {room.data(), room.size()};
}

Contents::Reading Contents::read(uint64_t inode, uint64_t offset, std::span<char> room) {
    Reading reading;
    reading.file_ =
        files_.get(inode, [&] { return std::make_shared<File>(volume_, Inode(volume_, inode)); });
    const File& file = *reading.file_;
    if (offset >= file.size || room.empty()) {
        return reading;
    }
    const uint64_t end = offset + std::min<uint64_t>(room.size(), file.size - offset);
    if (offset == 0 && file.starts.size() > 1) {
        fetch(*reading.file_, 0, 0);
    }
    plan_ahead(reading, offset, end);
    for (uint64_t position = offset; position < end;) {
        const size_t index = position / block_size_;
        const size_t within = position % block_size_;
        const auto place = room.subspan(position - offset,
                                        std::min<uint64_t>(block_size_ - within, end - position));
        reading.parts.push_back(index < file.starts.size()
                                    ? part_of_block(file.starts[index], file.stored_sizes[index],
                                                    within, place, reading)
                                    : part_of_block(file.fragment.start_offset, file.fragment.size,
                                                    file.fragment_offset + within, place, reading));
        position += place.size();
    }
    return reading;
}

// Brings blocks from the store in large requests, whatever its own read-ahead makes of threads that
// read out of order.
void Contents::fetch(File& file, size_t first, size_t last) const {
    const uint64_t file_end = file.starts.back() + size_on_disk(file.stored_sizes.back());
    uint64_t start = file.fetched;
    if (start < file.starts[first] || start > file.starts[last] + 2 * fetch_size) {
        start = file.starts[first];
    }
    for (; start <= file.starts[last] && start < file_end; start += fetch_size) {
        file.fetched = start + fetch_size;
        volume_.expect(start, std::min(fetch_size, file_end - start));
    }
}

// Looks as far ahead as the file has been read without a gap up to here.
void Contents::plan_ahead(Reading& reading, uint64_t offset, uint64_t end) const {
    auto& states = reading.file_->states;
    const size_t next = std::min<uint64_t>((end - 1) / block_size_ + 1, states.size());
    for (size_t index = offset / block_size_; index < next; ++index) {
        auto fresh = File::untouched;
        if (index * block_size_ < offset) {
            states[index].compare_exchange_strong(fresh, File::unpacked);
        } else if (states[index].exchange(File::requested) == File::requested) {
            // The kernel has dropped the file from its cache, and this is another pass over it.
            const size_t last = std::min(states.size(), index + 2 * max_blocks_ahead_);
            std::fill(states.begin() + index + 1, states.begin() + std::max(last, index + 1),
                      File::untouched);
        }
    }
    size_t run = 0;
    while (run < std::min(next, max_blocks_ahead_) && states[next - run - 1] == File::requested) {
        ++run;
    }
    const bool from_the_start = run == next && run > 1;
    if (from_the_start || run >= std::min(min_run, max_blocks_ahead_)) {
        reading.ahead_ = next;
        reading.ahead_end_ = std::min(next + run, states.size());
    }
}

void Contents::read_ahead(Reading reading) noexcept {
    reading.blocks_.clear();
    File& file = *reading.file_;
    if (reading.ahead_ >= reading.ahead_end_) {
        return;
    }
    fetch(file, reading.ahead_, reading.ahead_end_ - 1);
    const bool may = --spare_cpus_ >= 0;
    try {
        for (size_t index = reading.ahead_; may && index < reading.ahead_end_; ++index) {
            auto fresh = File::untouched;
            if (is_compressed(file.stored_sizes[index]) &&
                volume_.may_guess(file.starts[index], size_on_disk(file.stored_sizes[index])) &&
                file.states[index].compare_exchange_strong(fresh, File::unpacked)) {
                block(file.starts[index], file.stored_sizes[index]);
            }
        }
    } catch (const std::exception&) {
        // It is reported if the block is ever asked for.
    }
    ++spare_cpus_;
}

}  // namespace brolga::parallax::fuse

#include "parallax/squashfs/data_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/resources.hpp"
#include "parallax/squashfs/compressor.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t least_batch_size = 512 << 10;
/// They keep the compressors busy while the thread that decompresses waits for a core.
constexpr size_t spare_batches = 16;
/// Holes take no room in a batch, so its list of blocks needs a bound of its own.
constexpr size_t max_batch_blocks = 4096;
/// A compressor may write this much more than it was given before it gives up.
constexpr size_t output_slack = 64 << 10;

bool is_all_zeros(std::string_view data) {
    return data[0] == 0 && std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0;
}

/// True if samples from all over the block use every byte value evenly, as compressed data does.
bool looks_incompressible(std::string_view data) {
    constexpr size_t samples = 32, sample_size = 128, total = samples * sample_size;
    if (data.size() < 4 * total) {
        return false;
    }
    std::array<uint32_t, 256> counts{};
    for (size_t sample = 0; sample < samples; ++sample) {
        for (const char byte : data.substr(sample * (data.size() / samples), sample_size)) {
            // So many of one value fail the test below whatever follows, and most blocks end here.
            if (++counts[static_cast<uint8_t>(byte)] == 96) {
                return false;
            }
        }
    }
    uint64_t squares = 0;
    for (const uint32_t count : counts) {
        squares += count * count;
    }
    // Pearson's chi-squared is 255 +- 23 for random bytes. Far less is a pattern, such as a ramp.
    const uint64_t chi_squared = squares * counts.size() / total - total;
    return chi_squared > 160 && chi_squared < 360;
}

}  // namespace

struct DataWriter::Block {
    uint32_t piece = 0;
    /// 0 for a known hole.
    uint32_t input_size = 0;
    /// As in `DataMap::blocks`.
    uint32_t stored_size = 0;
    bool is_fragment = false;
    bool ends_piece = false;
};

struct DataWriter::Batch {
    explicit Batch(size_t size)
        : capacity(size),
          input(std::make_unique_for_overwrite<char[]>(size)),
          output(std::make_unique_for_overwrite<char[]>(size + output_slack)) {}

    size_t capacity;
    std::unique_ptr<char[]> input;
    std::unique_ptr<char[]> output;
    size_t input_size = 0;
    std::vector<Block> blocks;
    /// Signalled when `output` is ready.
    Channel<bool> compressed;

    char* free_space() const { return input.get() + input_size; }
    void add(const Block& block) {
        blocks.push_back(block);
        input_size += block.input_size;
    }
};

DataWriter::DataWriter(int fd, DataMap& map, const ConvertSettings& settings,
                       ProgressCheck check_progress)
    : fd_(fd),
      map_(map),
      settings_(settings),
      check_progress_(std::move(check_progress)),
      next_piece_(map.pieces.size()),
      fragment_(settings.block_size),
      flushed_(map.end) {
    const unsigned threads = compressing_threads(settings);
    const size_t batch_size = std::max<size_t>(least_batch_size, settings.block_size);
    while (batches_.size() < threads + threads / 2 + spare_batches) {
        idle_.push(batches_.emplace_back(std::make_unique<Batch>(batch_size)).get());
    }
    for (unsigned count = 0; count < threads; ++count) {
        workers_.start("compress", [this] {
            const auto compressor = make_compressor(settings_);
            while (Batch* batch = to_compress_.pop().value_or(nullptr)) {
                compress(*batch, *compressor);
                batch->compressed.push(true);
            }
        });
    }
    workers_.start("write", [this] {
        while (Batch* batch = to_write_.pop().value_or(nullptr)) {
            if (!batch->compressed.pop()) {
                return;
            }
            write(*batch);
            idle_.push(batch);
        }
    });
}

DataWriter::~DataWriter() = default;

void DataWriter::stop() {
    for (auto* channel : {&idle_, &to_compress_, &to_write_}) {
        channel->abandon();
    }
    for (const auto& batch : batches_) {
        batch->compressed.abandon();
    }
}

DataWriter::Batch& DataWriter::open_batch() {
    if (batch_ != nullptr && (batch_->input_size + settings_.block_size > batch_->capacity ||
                              batch_->blocks.size() == max_batch_blocks)) {
        submit();
    }
    if (batch_ == nullptr) {
        batch_ = workers_.receive(idle_, check_progress_);
        batch_->input_size = 0;
        batch_->blocks.clear();
    }
    return *batch_;
}

void DataWriter::submit() {
    if (batch_ != nullptr) {
        to_write_.push(batch_);
        to_compress_.push(std::exchange(batch_, nullptr));
    }
}

Location DataWriter::add(Content& content, uint64_t size, std::string_view path) {
    if (size > max_file_blocks * settings_.block_size) {
        throw BadInput(fmt::format("the file {} exceeds the limit of {} blocks", shown_path(path),
                                   max_file_blocks),
                       "use a larger --block-size");
    }
    if (size < settings_.block_size) {
        return add_small(content, size);
    }
    const uint32_t piece = next_piece_++;
    while (size > 0) {
        auto count = static_cast<uint32_t>(std::min<uint64_t>(size, settings_.block_size));
        size -= count;
        Batch& batch = open_batch();
        if (content.skip_hole(count)) {
            count = 0;
        } else {
            content.read(batch.free_space(), count);
        }
        batch.add({.piece = piece, .input_size = count, .ends_piece = size == 0});
    }
    return {piece, 0};
}

Location DataWriter::add_small(Content& content, size_t size) {
    if (fragment_size_ + size > fragment_.size()) {
        close_fragment();
    }
    char* const data = fragment_.data() + fragment_size_;
    content.read(data, size);
    Location& location = small_files_.location_of({data, size});
    if (location.piece == Location::nowhere) {
        if (fragment_size_ == 0) {
            fragment_piece_ = next_piece_++;
        }
        location = {fragment_piece_, static_cast<uint32_t>(fragment_size_)};
        fragment_size_ += size;
    }
    return location;
}

void DataWriter::close_fragment() {
    if (fragment_size_ > 0) {
        Batch& batch = open_batch();
        std::memcpy(batch.free_space(), fragment_.data(), fragment_size_);
        batch.add({.piece = fragment_piece_,
                   .input_size = static_cast<uint32_t>(std::exchange(fragment_size_, 0)),
                   .is_fragment = true,
                   .ends_piece = true});
    }
}

void DataWriter::end_layer() {
    close_fragment();
    small_files_ = {};
}

void DataWriter::finish() {
    close_fragment();
    submit();
    for (size_t count = 0; count < batches_.size(); ++count) {
        workers_.receive(idle_, check_progress_);
    }
}

void DataWriter::compress(Batch& batch, sqfs_compressor_t& compressor) const {
    const char* input = batch.input.get();
    char* output = batch.output.get();
    for (Block& block : batch.blocks) {
        const std::string_view data(input, block.input_size);
        input += data.size();
        if (data.empty() || (!block.is_fragment && is_all_zeros(data))) {
            continue;
        }
        sqfs_s32 size = 0;
        if (block.is_fragment || (settings_.compress_data && !looks_incompressible(data))) {
            size = compressor.do_block(&compressor, reinterpret_cast<const sqfs_u8*>(data.data()),
                                       data.size(), reinterpret_cast<sqfs_u8*>(output),
                                       data.size() + output_slack);
        }
        // Storing it as it is would work, but the image would no longer be reproducible.
        if (size < 0) {
            throw Error("cannot compress a block",
                        "give the job more memory, or use a lower level");
        }
        if (size > 0) {
            block.stored_size = size;
            output += size;
        } else {
            block.stored_size = data.size() | DataMap::uncompressed;
            output = std::copy(data.begin(), data.end(), output);
        }
    }
}

void DataWriter::write(const Batch& batch) {
    std::string_view unwritten(batch.output.get(), 0);
    const auto flush = [&] {
        write_output(fd_, map_.end - unwritten.size(), unwritten);
        unwritten.remove_prefix(unwritten.size());
    };
    for (const Block& block : batch.blocks) {
        map_.pieces.resize(std::max<size_t>(map_.pieces.size(), block.piece + 1));
        Piece& piece = map_.pieces[block.piece];
        if (piece.block_count++ == 0) {
            piece.start = map_.end;
            piece.first_block = map_.blocks.size();
        }
        const size_t size = block.stored_size & ~DataMap::uncompressed;
        piece.checksum = checksum({unwritten.data() + unwritten.size(), size}, piece.checksum);
        piece.length += size;
        map_.blocks.push_back(block.stored_size);
        map_.end += size;
        unwritten = {unwritten.data(), unwritten.size() + size};
        if (block.ends_piece && !block.is_fragment) {
            const auto [earlier, is_new] =
                written_.try_emplace({piece.length, piece.checksum}, piece.start);
            if (!is_new) {
                flush();
                share_earlier_copy(piece, earlier->second);
            }
        }
    }
    flush();
    start_writeback(fd_, flushed_, map_.end);
}

// Equal bytes are enough: the piece keeps its own list of block sizes.
void DataWriter::share_earlier_copy(Piece& piece, uint64_t earlier) {
    constexpr size_t step = 256 << 10;
    std::string ours(std::min<uint64_t>(step, piece.length), '\0');
    std::string theirs = ours;
    for (uint64_t done = 0; done < piece.length; done += step) {
        const size_t size = std::min<uint64_t>(step, piece.length - done);
        if (read_up_to(fd_, piece.start + done, ours.data(), size, "the new image") != size ||
            read_up_to(fd_, earlier + done, theirs.data(), size, "the new image") != size ||
            ours != theirs) {
            return;
        }
    }
    map_.end = std::exchange(piece.start, earlier);
}

}  // namespace brolga::parallax

#include "parallax/convert/copy_pieces.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/thread_group.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t buffer_size = 256 << 10;
/// Between two looks at the cancel flag.
constexpr uint64_t copy_step = 16 << 20;

/// False if the relative is unreadable or too short, which is no reason to fail the conversion.
bool read_relative(int fd, uint64_t offset, std::string& buffer, uint64_t left) {
    buffer.resize(std::min<uint64_t>(buffer_size, left));
    try {
        return read_up_to(fd, offset, buffer.data(), buffer.size(), "the relative") ==
               buffer.size();
    } catch (const SystemError&) {
        return false;
    }
}

bool is_intact(int fd, const Piece& piece, std::string& buffer, const std::atomic<bool>& stopped) {
    uint32_t sum = 0;
    for (uint64_t done = 0; done < piece.length; done += buffer.size()) {
        if (stopped || !read_relative(fd, piece.start + done, buffer, piece.length - done)) {
            return false;
        }
        sum = checksum(buffer, sum);
    }
    return sum == piece.checksum;
}

/// Neighbouring pieces, which are copied as one.
struct Run {
    uint64_t from;
    uint64_t to;
    uint64_t length;
};

bool copy_runs(int from_fd, int to_fd, const std::vector<Run>& runs,
               const ProgressCheck& check_progress) {
    // The kernel can share extents or copy on the file server, but not between all filesystems.
    bool in_kernel = true;
    std::string buffer;
    uint64_t flushed = 0;
    for (Run run : runs) {
        while (run.length > 0) {
            check_progress();
            ssize_t count = 0;
            if (in_kernel) {
                auto from = static_cast<off64_t>(run.from);
                auto to = static_cast<off64_t>(run.to);
                count =
                    copy_file_range(from_fd, &from, to_fd, &to, std::min(run.length, copy_step), 0);
                in_kernel = count > 0;
            }
            if (!in_kernel) {
                if (!read_relative(from_fd, run.from, buffer, run.length)) {
                    return false;
                }
                write_output(to_fd, run.to, buffer);
                count = static_cast<ssize_t>(buffer.size());
            }
            run = {run.from + count, run.to + count, run.length - count};
            start_writeback(to_fd, flushed, run.to);
        }
    }
    return true;
}

void write_zeros(int fd, uint64_t start, uint64_t length, const ProgressCheck& check_progress) {
    const std::string zeros(buffer_size, '\0');
    for (uint64_t done = 0; done < length; done += buffer_size) {
        check_progress();
        write_output(fd, start + done, std::string_view(zeros).substr(0, length - done));
    }
}

}  // namespace

std::vector<uint32_t> copy_pieces(int from_fd, const DataMap& from, const std::vector<bool>& wanted,
                                  int to_fd, DataMap& to, const ProgressCheck& check_progress) {
    std::vector<uint32_t> order;
    for (uint32_t number = 0; number < from.pieces.size(); ++number) {
        if (wanted[number]) {
            order.push_back(number);
        }
    }
    std::sort(order.begin(), order.end(), [&](uint32_t left, uint32_t right) {
        return from.pieces[left].start < from.pieces[right].start;
    });

    // Identical files share their blocks, so a piece may lie inside the run before it.
    std::vector<Run> runs;
    std::vector<uint64_t> new_starts(from.pieces.size());
    uint64_t end = to.end;
    for (const uint32_t number : order) {
        const Piece& piece = from.pieces[number];
        if (runs.empty() || piece.start > runs.back().from + runs.back().length) {
            runs.push_back({piece.start, end, 0});
        }
        Run& run = runs.back();
        run.length = std::max(run.length, piece.start + piece.length - run.from);
        new_starts[number] = run.to + (piece.start - run.from);
        end = run.to + run.length;
    }

    std::vector<uint32_t> numbers(from.pieces.size(), Location::nowhere);
    std::vector<bool> intact(from.pieces.size());
    {
        std::atomic<bool> stopped = false;
        Channel<bool> checked;
        ThreadGroup workers([&] {
            stopped = true;
            checked.abandon();
        });
        workers.start("check", [&] {
            std::string buffer;
            for (const uint32_t number : order) {
                intact[number] = is_intact(from_fd, from.pieces[number], buffer, stopped);
            }
            checked.push(true);
        });
        if (!copy_runs(from_fd, to_fd, runs, check_progress)) {
            return numbers;
        }
        workers.receive(checked, check_progress);
    }

    to.end = end;
    for (const uint32_t number : order) {
        if (intact[number]) {
            numbers[number] = to.pieces.size();
            Piece& piece = to.pieces.emplace_back(from.pieces[number]);
            const auto blocks = from.blocks.begin() + piece.first_block;
            piece.start = new_starts[number];
            piece.first_block = to.blocks.size();
            to.blocks.insert(to.blocks.end(), blocks, blocks + piece.block_count);
        } else {
            // What was copied in its place could be anything, even another image's.
            write_zeros(to_fd, new_starts[number], from.pieces[number].length, check_progress);
        }
    }
    return numbers;
}

}  // namespace brolga::parallax

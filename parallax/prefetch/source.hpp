#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

// Getting an image's bytes before a job asks for them: from the store in large requests, or from
// the one node of a wide step that has read them.
namespace brolga::parallax::prefetch {

/// The unit in which reads are remembered and broadcast. A chunk's number is its address divided by
/// this.
inline constexpr uint64_t chunk_size = 32 << 10;

/// An image as the store has it, by the addresses of parallax/squashfs/thin.hpp.
struct Source {
    struct File {
        uint32_t fingerprint = 0;
        uint64_t size = 0;
        /// It was made of what an earlier start needed, in that order.
        bool is_all_needed = false;
    };

    /// Its `image_file_key`.
    std::string key;
    /// The file itself, then its bases, and last any cached bytecode.
    std::vector<File> files;
    /// Both are for any thread.
    std::function<void(uint64_t address, std::span<char> out)> read;
    std::function<void(uint64_t address, uint64_t size)> expect;
};

}  // namespace brolga::parallax::prefetch

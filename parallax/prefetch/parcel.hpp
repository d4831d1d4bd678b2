#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "parallax/prefetch/record.hpp"

// A parcel is one file of a broadcast: the chunks of some consecutive regions of a record.
namespace brolga::parallax::prefetch {

/// Slurm's usual block. A file of one block reaches every node that can take it, even if one
/// cannot.
inline constexpr uint64_t max_parcel_size = 8 << 20;

/// Places in the record's list of regions.
struct ParcelLabel {
    uint32_t first = 0;
    uint32_t end = 0;
    /// What has not arrived of the regions before this one never will.
    uint32_t settled = 0;
};

struct ParcelChunk {
    uint64_t number = 0;
    uint32_t size = 0;
    uint32_t checksum = 0;
};

struct Parcel {
    ParcelLabel label;
    std::vector<ParcelChunk> chunks;
    /// Those of all chunks, one after another. They have not been checked.
    std::string_view bytes;
};

/// Reads the label's regions from the source.
std::string pack_parcel(const ParcelLabel& label, const Record& record, const Source& source);
/// Nothing if it is incomplete, damaged, or of an image with another key.
std::optional<Parcel> unpack_parcel(std::string_view bytes, const std::string& key);
/// Whether these are the bytes that the sender read.
bool is_intact(const ParcelChunk& chunk, std::string_view bytes);

}  // namespace brolga::parallax::prefetch

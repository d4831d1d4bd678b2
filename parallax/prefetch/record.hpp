#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "parallax/prefetch/source.hpp"

namespace brolga::parallax::prefetch {

inline constexpr uint64_t chunks_per_region = 32;
inline constexpr uint64_t max_record_size = uint64_t{1} << 30;

/// Some of the chunks of one aligned MiB, which is what a network filesystem carries in a request.
struct Region {
    uint64_t number = 0;
    /// A bit for each.
    uint32_t chunks = 0;

    uint64_t size() const;
    bool operator==(const Region&) const = default;
};

struct Extent {
    uint64_t address = 0;
    uint64_t size = 0;
};

/// The runs of its chunks, as far as they lie within the source.
std::vector<Extent> extents_of(const Region& region, const Source& source);

/// Which parts of an image a start has read, in the order in which it first needed them. It is only
/// a hint: whatever it says, no reader gets other bytes because of it.
class Record {
public:
    const std::vector<Region>& regions() const { return regions_; }
    bool empty() const { return regions_.empty(); }
    /// In bytes of the image.
    uint64_t size() const { return size_; }
    /// The place in `regions` of the one that has this chunk.
    std::optional<size_t> find(uint64_t chunk) const;

    /// False if it has all of that already, or is full.
    bool add(const Region& region);
    bool add_chunk(uint64_t chunk);
    /// With its short gaps filled, as one request costs more than the bytes of such a gap.
    Record coalesced() const;

    std::string encode(const Source& source) const;
    /// Keeps what concerns the files of `source`. Empty if the bytes are damaged.
    static Record decode(std::string_view bytes, const Source& source);

private:
    std::vector<Region> regions_;
    std::unordered_map<uint64_t, size_t> places_;
    uint64_t size_ = 0;
};

/// The bytes of the first of these files of the user's cache that exists.
std::string read_record_file(const std::vector<std::string>& paths);

/// What to remember after a start that followed `old` has read `seen`; nothing if `old` will do.
/// With `saw_all` false, the kernel had some of the image cached already.
std::optional<Record> revise(const Record& old, const Record& seen, bool saw_all);

}  // namespace brolga::parallax::prefetch

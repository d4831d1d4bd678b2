#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "parallax/common/sha256.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax {

/// Where small files went, by their contents, so that identical ones are stored once. The table is
/// flat, because a search in a map of nodes misses the cache often enough to cost more than the
/// hash. It forgets files rather than grow past 32 MiB or search for long.
class SmallFiles {
public:
    /// Where the same bytes were stored. If that is `Location::nowhere`, the caller is to store
    /// them and set it, before the next call.
    Location& location_of(std::string_view data);

private:
    /// The first 192 bits of SHA-256.
    using Key = std::array<uint64_t, 3>;
    struct Slot {
        Key key{};
        Location location;

        bool is_free() const { return location.piece == Location::nowhere; }
    };

    Slot& slot_for(const Key& key);
    void make_room();

    Sha256 hash_;
    std::vector<Slot> slots_ = std::vector<Slot>(1024);
    size_t files_ = 0;
};

}  // namespace brolga::parallax

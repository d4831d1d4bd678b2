#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "parallax/layers/entry.hpp"

struct evp_cipher_ctx_st;

namespace brolga::parallax {

/// Where small files went, by their contents, so that identical ones are stored once. The table is
/// flat, because a search in a map of nodes misses the cache often enough to cost more than the
/// hash. It forgets files rather than grow past 24 MiB.
class SmallFiles {
public:
    SmallFiles();

    /// Where the same bytes were stored. If that is `Location::nowhere`, the caller is to store
    /// them and set it, before the next call.
    Location& location_of(std::string_view data);

private:
    /// The contents' GMAC under a secret of this object's. Nobody can make two files share one,
    /// and it is several times as fast as SHA-256.
    using Key = std::array<uint64_t, 2>;
    struct Slot {
        Key key{};
        Location location;

        bool is_free() const { return location.piece == Location::nowhere; }
    };

    Key key_of(std::string_view data);
    Slot& slot_for(const Key& key);
    void make_room();

    std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> cipher_;
    std::vector<Slot> slots_ = std::vector<Slot>(1024);
    size_t files_ = 0;
};

}  // namespace brolga::parallax

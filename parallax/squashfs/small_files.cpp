#include "parallax/squashfs/small_files.hpp"

#include <algorithm>
#include <cstring>

namespace brolga::parallax {

namespace {

constexpr size_t max_slots = 1 << 20;
/// A half-full table comes nowhere near this, unless the files were made to collide.
constexpr size_t max_probes = 128;

}  // namespace

Location& SmallFiles::location_of(std::string_view data) {
    if (files_ == slots_.size() / 2) {
        make_room();
    }
    hash_.update(data);
    Key key;
    std::memcpy(key.data(), hash_.finish_bytes().data(), sizeof key);
    Slot& slot = slot_for(key);
    if (slot.is_free() || slot.key != key) {
        slot = {key};
        ++files_;
    }
    return slot.location;
}

/// The key's own, or a free one, or failing that another key's.
SmallFiles::Slot& SmallFiles::slot_for(const Key& key) {
    for (size_t probe = 0;; ++probe) {
        Slot& slot = slots_[(key[0] + probe) & (slots_.size() - 1)];
        if (slot.is_free() || slot.key == key || probe == max_probes) {
            return slot;
        }
    }
}

void SmallFiles::make_room() {
    if (slots_.size() == max_slots) {
        std::fill(slots_.begin(), slots_.end(), Slot{});
        files_ = 0;
        return;
    }
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old) {
        if (!slot.is_free()) {
            slot_for(slot.key) = slot;
        }
    }
}

}  // namespace brolga::parallax

#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace brolga::parallax::fuse {

/// Keeps the most recently used values that fit a budget, by their `weight()` in bytes. Threads
/// that want the same value wait for one of them to make it.
template <typename Value>
class Cache {
public:
    explicit Cache(size_t budget) : budget_(budget) {}

    /// `make` gives a `std::shared_ptr<Value>`. If it throws, the next caller tries again.
    template <typename Make>
    std::shared_ptr<Value> get(uint64_t key, const Make& make) {
        const std::shared_ptr<Slot> slot = use(key);
        const std::lock_guard making(slot->mutex);
        if (!slot->value) {
            slot->value = make();
            charge(key, *slot, slot->value->weight());
        }
        return slot->value;
    }

    void forget(uint64_t key) {
        const std::lock_guard lock(mutex_);
        erase(key);
    }

private:
    struct Slot {
        std::mutex mutex;
        std::shared_ptr<Value> value;
    };
    struct Entry {
        std::shared_ptr<Slot> slot;
        std::list<uint64_t>::iterator place;
        size_t weight = 0;
    };

    std::shared_ptr<Slot> use(uint64_t key) {
        const std::lock_guard lock(mutex_);
        if (const auto known = entries_.find(key); known != entries_.end()) {
            oldest_first_.splice(oldest_first_.end(), oldest_first_, known->second.place);
            return known->second.slot;
        }
        auto slot = std::make_shared<Slot>();
        entries_.emplace(key, Entry{slot, oldest_first_.insert(oldest_first_.end(), key)});
        return slot;
    }

    /// The newest value stays even if it alone is over the budget.
    void charge(uint64_t key, const Slot& slot, size_t weight) {
        const std::lock_guard lock(mutex_);
        const auto entry = entries_.find(key);
        if (entry == entries_.end() || entry->second.slot.get() != &slot) {
            return;
        }
        oldest_first_.splice(oldest_first_.end(), oldest_first_, entry->second.place);
        used_ += entry->second.weight = weight + bookkeeping;
        while (used_ > budget_ && oldest_first_.front() != key) {
            erase(oldest_first_.front());
        }
    }

    void erase(uint64_t key) {
        if (const auto entry = entries_.find(key); entry != entries_.end()) {
            used_ -= entry->second.weight;
            oldest_first_.erase(entry->second.place);
            entries_.erase(entry);
        }
    }

    static constexpr size_t bookkeeping = 256;

    const size_t budget_;
    std::mutex mutex_;
    std::unordered_map<uint64_t, Entry> entries_;
    std::list<uint64_t> oldest_first_;
    size_t used_ = 0;
};

}  // namespace brolga::parallax::fuse

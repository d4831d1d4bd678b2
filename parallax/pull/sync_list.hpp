#pragma once

#include <string>
#include <vector>

namespace brolga::parallax {

/// The file that `brolga sync` reads: what a store should hold.
struct SyncList {
    struct Entry {
        std::string source;
        /// In full.
        std::vector<std::string> names;
        /// Never empty; "" stands for this machine's.
        std::vector<std::string> platforms;
    };

    std::string store;
    std::vector<Entry> images;
};

/// Refuses the whole file for any fault, as a slip could otherwise empty a store.
SyncList parse_sync_list(const std::string& text, const std::string& path);

}  // namespace brolga::parallax

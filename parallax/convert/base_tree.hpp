#pragma once

#include <deque>
#include <unordered_map>

#include "parallax/convert/convert.hpp"
#include "parallax/layers/file_tree.hpp"
#include "parallax/squashfs/data_map.hpp"
#include "parallax/squashfs/reader.hpp"

namespace brolga::parallax {

/// The files of the image that a thin one rests on, from that image's tables. None of its data is
/// read.
class BaseTree {
public:
    /// Adds them to an empty `tree`, which must not outlive this object.
    BaseTree(const ThinBase& base, const ConvertRequest& request, FileTree& tree);

    /// Appends the places of their data to `map`, and makes their locations refer to it.
    void append_to(DataMap& map);

private:
    void read(const ThinBase& base, const ConvertRequest& request, FileTree& tree);
    Location locate(const Placement& placement, uint64_t file_bits, uint32_t block_size);

    Catalog catalog_;
    std::deque<Entry> entries_;
    DataMap map_;
    /// Their pieces, by address.
    std::unordered_map<uint64_t, uint32_t> fragments_;
};

}  // namespace brolga::parallax

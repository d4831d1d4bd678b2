#pragma once

#include <vector>

#include "parallax/common/channel.hpp"
#include "parallax/squashfs/data_map.hpp"

namespace brolga::parallax {

/// Appends the `wanted` pieces of one image to another, and checks each against its checksum.
/// Gives each piece's number in `to`, or `Location::nowhere` if it was unwanted or is damaged.
std::vector<uint32_t> copy_pieces(int from_fd, const DataMap& from, const std::vector<bool>& wanted,
                                  int to_fd, DataMap& to, const ProgressCheck& check_progress);

}  // namespace brolga::parallax

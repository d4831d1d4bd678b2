#pragma once

#include <string>
#include <vector>

#include "parallax/upkeep/listing.hpp"

namespace brolga::ctl {

struct Lookup {
    parallax::Store store;
    /// One for each platform, and at least one.
    std::vector<parallax::ListedImage> images;
};

/// What a name or digest means in the first store that has it. Throws if none has.
Lookup look_up(const std::string& word, const std::vector<parallax::Store>& stores,
               const Variables& variables);

}  // namespace brolga::ctl

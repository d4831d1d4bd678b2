#pragma once

#include <string>

#include "parallax/common/options.hpp"
#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// Makes `name` mean this image in `store`, before any registry is asked. Gives the name in full.
std::string give_name(const Store& store, const std::string& name, const std::string& digest,
                      const std::string& origin, const Options& options);
/// The full form of a name that can be given; throws for any other text.
std::string checked_given_name(const std::string& name);

/// Notes that a derived image has lost this name, as nothing else would tell what it was. False
/// for any other image.
bool remember_former_name(const Store& store, const NameRecord& name);
std::vector<std::string> former_names(const Store& store, const std::string& digest);

}  // namespace brolga::parallax

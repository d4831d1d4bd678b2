#pragma once

#include <set>
#include <string>

#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// What is wrong with a stored image, having read all of it; empty if nothing is. `intact` is as
/// for `damage_in`, so that a base is read once for all that rest on it.
std::string verify_image(const Store& store, const std::string& digest,
                         std::set<std::string>& intact);

}  // namespace brolga::parallax

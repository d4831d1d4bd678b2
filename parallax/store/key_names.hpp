#pragma once

#include <string>

// The names under which a store keeps the images that were derived with a key.
namespace brolga::parallax {

std::string name_for_key(const std::string& key);

/// True for such a name, whole or cut to no less than `short_name` leaves.
bool is_key_name(const std::string& word);

/// Such a name with only the first digits of its key; any other name as it is.
std::string short_name(const std::string& name);

}  // namespace brolga::parallax

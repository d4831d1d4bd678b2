#pragma once

#include <string>
#include <vector>

#include "plugin/settings.hpp"
#include "plugin/spank.hpp"

namespace brolga::plugin {

void register_options(spank_t spank, const Settings& settings);

/// The options given since the last call, in order, as "name=value" under their standard names.
std::vector<std::string> take_options();

}  // namespace brolga::plugin

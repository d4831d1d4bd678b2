#pragma once

#include "plugin/command_line/options.hpp"
#include "plugin/spank.hpp"

namespace brolga::plugin {

void register_options(spank_t spank, const Settings& settings);

/// Those given since the last call.
GivenOptions take_options();

}  // namespace brolga::plugin

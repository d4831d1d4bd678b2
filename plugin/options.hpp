#pragma once

#include <string>
#include <vector>

#include "base/variables.hpp"
#include "plugin/settings.hpp"
#include "plugin/spank.hpp"

namespace brolga::plugin {

void register_options(spank_t spank, const Settings& settings);

/// The options that Pyxis's variables stand for, such as PYXIS_CONTAINER_IMAGE, in the form below.
std::vector<std::string> options_in_variables(const Variables& variables);

/// The options given since the last call, in order, as "name=value" under their standard names.
std::vector<std::string> take_options();

}  // namespace brolga::plugin

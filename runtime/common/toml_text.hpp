#pragma once

#include <string>
#include <string_view>

#include "edf/environment.hpp"

namespace brolga::runtime {

/// `text` as a TOML string. It must be UTF-8.
std::string toml_string(std::string_view text);
/// The environment as an EDF with no bases and no [setup]. Its strings are written as they are.
std::string edf_text(const edf::Environment& environment);

}  // namespace brolga::runtime

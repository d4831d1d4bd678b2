#pragma once

#include <string>
#include <vector>

namespace brolga::edf {

/// The lines of a file however an editor saved it, without byte order marks and whatever ends them.
std::vector<std::string> lines_of(std::string text);

}  // namespace brolga::edf

#pragma once

#include <string>
#include <vector>

namespace brolga::ctl {

/// Prints rows in aligned columns on stdout. The first row is the heading.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace brolga::ctl

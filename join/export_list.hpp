#pragma once

#include <set>
#include <string>
#include <string_view>

#include "base/variables.hpp"

namespace brolga::join {

/// The value of Slurm's --export.
struct ExportList {
    bool all = false;
    /// The entries with no value, and those with one.
    std::set<std::string, std::less<>> names;
    Variables values;
};

/// An empty list is "ALL".
ExportList parse_export_list(std::string_view text);

}  // namespace brolga::join

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace brolga {

/// Environment variables as a value, so that libraries need not read the process's own.
using Variables = std::map<std::string, std::string, std::less<>>;

Variables current_variables();
/// From "NAME=VALUE" entries; those with no name or no "=" are dropped.
Variables parse_variables(const std::vector<std::string>& entries);
Variables parse_variables(const char* const* entries);
std::vector<std::string> variable_entries(const Variables& variables);

/// The value of `name`, or `fallback` if it is unset or empty.
std::string value_or(const Variables& variables, std::string_view name,
                     std::string_view fallback = {});

}  // namespace brolga

#include "base/variables.hpp"

#include <unistd.h>

namespace brolga {

namespace {

void add_entry(Variables& variables, std::string_view entry) {
    const size_t equals = entry.find('=');
    if (equals != 0 && equals != std::string_view::npos) {
        variables[std::string(entry.substr(0, equals))] = entry.substr(equals + 1);
    }
}

}  // namespace

Variables current_variables() {
    return parse_variables(environ);
}

Variables parse_variables(const std::vector<std::string>& entries) {
    Variables variables;
    for (const std::string& entry : entries) {
        add_entry(variables, entry);
    }
    return variables;
}

Variables parse_variables(const char* const* entries) {
    Variables variables;
    for (; entries != nullptr && *entries != nullptr; ++entries) {
        add_entry(variables, *entries);
    }
    return variables;
}

std::vector<std::string> variable_entries(const Variables& variables) {
    std::vector<std::string> entries;
    entries.reserve(variables.size());
    for (const auto& [name, value] : variables) {
        entries.emplace_back(name).append("=").append(value);
    }
    return entries;
}

std::string value_or(const Variables& variables, std::string_view name, std::string_view fallback) {
    const auto found = variables.find(name);
    return found == variables.end() || found->second.empty() ? std::string(fallback)
                                                             : found->second;
}

}  // namespace brolga

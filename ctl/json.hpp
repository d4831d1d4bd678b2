#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string>

// What --json prints. Keys keep their order, and bytes that are not UTF-8 become U+FFFD.
namespace brolga::ctl {

using Json = nlohmann::ordered_json;

inline Json text_or_null(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

/// On one line, unless `indent` is given.
inline std::string dump(const Json& value, int indent = -1) {
    return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

inline void print_json(const Json& value) {
    fmt::print("{}\n", dump(value, 2));
}

}  // namespace brolga::ctl

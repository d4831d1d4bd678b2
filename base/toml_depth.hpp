#pragma once

#include <optional>
#include <string>
#include <string_view>

// toml++ recurses once for each part of a dotted key, and a long one would exhaust the stack. So
// every text is checked here before it is parsed.
namespace brolga {

inline constexpr size_t max_key_depth = 32;

std::optional<size_t> line_of_deep_key(std::string_view text);
std::string deep_key_complaint();
/// Throws an Error with the file and line.
void refuse_deep_keys(std::string_view text, const std::string& path);

}  // namespace brolga

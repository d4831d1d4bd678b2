#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace brolga {

/// Writes "%" and every byte that is not `plain` as "%" and two hexadecimal digits.
std::string percent_encode(std::string_view text, bool (*plain)(unsigned char));
/// Nothing if a "%" lacks its two digits.
std::optional<std::string> percent_decode(std::string_view text);

}  // namespace brolga

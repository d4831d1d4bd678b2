#pragma once

#include <chrono>
#include <cstdint>
#include <string>

// Sizes and lengths of time as people type them.
namespace brolga::parallax {

/// Such as "90s", "12h", "30d" or "2w".
std::chrono::seconds parse_duration(const std::string& text);
/// Such as "500G", "1.5TB" or "20GiB".
uint64_t parse_size(const std::string& text);

}  // namespace brolga::parallax

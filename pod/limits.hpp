#pragma once

#include <cstddef>

// Each is far above real use, and is listed in docs/reference/pods.md.
namespace brolga::pod::limits {

inline constexpr size_t file_bytes = 256 * 1024;
inline constexpr size_t documents = 100;
inline constexpr size_t nesting = 32;
/// These two count what an alias stands for, each time that it is used.
inline constexpr size_t values = 20000;
inline constexpr size_t text_bytes = 1024 * 1024;
inline constexpr size_t containers = 16;

}  // namespace brolga::pod::limits

#pragma once

#include <cstddef>

// Each is far above real use, and is listed in docs/reference/edf.md.
namespace brolga::edf::limits {

inline constexpr size_t file_bytes = 256 * 1024;
/// For one value and for a whole environment, which travels in a single variable. Linux allows a
/// variable 128 KiB.
inline constexpr size_t expanded_bytes = 100 * 1024;
inline constexpr size_t base_levels = 10;
/// A base counts each time that it is named.
inline constexpr size_t files = 100;
/// For mounts, for devices, and for the annotations in one file.
inline constexpr size_t list_entries = 1000;
/// Of dotted keys, of tables and arrays, and of defaults within defaults.
inline constexpr size_t nesting = 32;
inline constexpr size_t faults = 50;

}  // namespace brolga::edf::limits

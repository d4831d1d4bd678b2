#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "edf/environment.hpp"

namespace brolga::edf {

/// Declares that nothing which a step leaves in its container's own files is a result.
inline constexpr const char* disposable_annotation = "com.brolga.disposable";
/// The ways in which a start is made faster, each of which "false" turns off.
inline constexpr const char* remember_annotation = "com.brolga.remember";
inline constexpr const char* broadcast_annotation = "com.brolga.broadcast";
inline constexpr const char* reuse_annotation = "com.brolga.reuse_mounts";

bool is_switched_off(const Environment& environment, std::string_view annotation);

/// The keys that mean the same as `key`, itself included: a hook's goes with "com.hooks." before it
/// or without, and under any of its feature's names.
std::vector<std::string> spellings(std::string_view key);
/// The entry for `key` in any spelling.
const Setting<std::string>* find_annotation(const Table& annotations, std::string_view key);
/// The annotation that a variable such as OCI_ANNOTATION_com__hooks__cxi__enabled sets.
std::optional<std::string> annotation_of_variable(std::string_view name);

/// Those that Brolga gives a meaning, in every spelling.
const std::vector<std::string>& known_annotations();

struct Slip {
    std::string meant;
    /// False if the key could as well belong to a site's own feature with a similar name.
    bool certain = false;
};

/// The known annotation that an unknown `key` was probably meant to be.
std::optional<Slip> annotation_slip(std::string_view key);

}  // namespace brolga::edf

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "edf/environment.hpp"

namespace brolga::edf {

/// A hook's annotation means the same with "com.hooks." before it and without; this is without.
std::string_view short_key(std::string_view key);
/// The entry for `key` in either spelling.
const Setting<std::string>* find_annotation(const Table& annotations, std::string_view key);
/// The annotation that a variable such as OCI_ANNOTATION_com__hooks__cxi__enabled sets.
std::optional<std::string> annotation_of_variable(std::string_view name);

/// Those that Brolga gives a meaning, in both spellings.
const std::vector<std::string>& known_annotations();

struct Slip {
    std::string meant;
    /// False if the key could as well belong to a site's own feature with a similar name.
    bool certain = false;
};

/// The known annotation that an unknown `key` was probably meant to be.
std::optional<Slip> annotation_slip(std::string_view key);

}  // namespace brolga::edf

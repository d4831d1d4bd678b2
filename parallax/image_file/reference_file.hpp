#pragma once

#include <string_view>

namespace brolga::parallax {

/// The first line of what `apptainer pull` writes in place of an image. A JSON object follows.
inline constexpr std::string_view reference_file_heading =
    "# A reference to an image in a Brolga store, format 1\n";
inline constexpr int reference_file_size_limit = 64 << 10;

}  // namespace brolga::parallax

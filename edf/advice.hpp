#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "edf/faults.hpp"

// Mistakes that show in an environment's text, without a look at the filesystem.
namespace brolga::edf {

/// The first of <user>, {{user}}, {user}, [user] or /PATH/TO in `text`, as templates leave them.
std::optional<std::string> placeholder_in(std::string_view text);
/// Throws if there is one; `what` is the text's role, such as "image".
void refuse_placeholder(std::string_view what, std::string_view text);

/// Records each variable that was left to the image, and that `image` lacks.
void refuse_undefined(const Environment& environment, const Variables& image, Faults& faults);

}  // namespace brolga::edf

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"

// Reading the plain shell that Enroot and Apptainer generate, without running it.
namespace brolga::parallax {

/// The words of one command, unquoted. Nothing if a shell would have to evaluate anything.
std::optional<std::vector<std::string>> literal_words(std::string_view command);

/// `variables` after a script of comments, assignments and exports, whose values may use "$NAME"
/// and "${NAME:-default}". Nothing if the script does more, or needs a variable that is not there.
std::optional<Variables> apply_exports(std::string_view script, Variables variables);

}  // namespace brolga::parallax

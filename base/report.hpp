#pragma once

#include <exception>
#include <optional>

#include "base/error.hpp"

namespace brolga {

/// Shows a failure on stderr, after what has been printed so far, in colour on a terminal.
void report_error(const std::exception& error);

/// A message for the standard library's ways of saying that memory or threads have run out.
std::optional<Error> explain_exhaustion(const std::exception& error);

}  // namespace brolga

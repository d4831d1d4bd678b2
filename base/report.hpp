#pragma once

#include <exception>

namespace brolga {

/// Shows a failure on stderr, after what has been printed so far, in colour on a terminal.
void report_error(const std::exception& error);

}  // namespace brolga

#pragma once

#include <string>

#include "edf/environment.hpp"

namespace brolga::runtime {

/// The digest of a table's commands, and of its files' names, contents and execute bits. With a
/// `copy_to` directory, exactly what was digested is also copied there. Links inside a directory
/// stay links.
std::string digest_setup(const edf::Setup& setup, int copy_to = -1);

}  // namespace brolga::runtime

#pragma once

#include <string>
#include <string_view>

namespace brolga {

/// Brolga's release, such as "0.1.0".
std::string_view version();

/// A path in this installation or build tree, such as "libexec/brolga/brolga-helper". The prefix is
/// found from the program or plugin that holds this code, so an installation can be moved.
std::string installed_path(std::string_view relative);

std::string host_name();

}  // namespace brolga

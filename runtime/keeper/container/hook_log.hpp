#pragma once

#include <string>

namespace brolga::runtime {

/// Passes on the warnings that the hooks have written to `path`, and throws their errors.
void relay_hook_log(const std::string& path);

}  // namespace brolga::runtime

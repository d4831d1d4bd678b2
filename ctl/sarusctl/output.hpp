#pragma once

#include <functional>
#include <string>

// Through a link named "sarusctl", the command prints what that program's callers expect.
namespace brolga::ctl {

bool is_called_as_sarusctl();

/// Runs `command`. As sarusctl, the format "json" puts what it says into one object, with the keys
/// "stdout", "stderr" and "return_code".
int with_output_format(const std::string& format, const std::function<int()>& command);

}  // namespace brolga::ctl

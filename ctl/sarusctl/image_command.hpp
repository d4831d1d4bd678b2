#pragma once

#include <string>
#include <vector>

#include "runtime/common/request.hpp"

namespace brolga::ctl {

/// What "brolga run" runs if it is given no command. Away from a terminal, where a shell would end
/// at once and report success, it is the image's own. Empty means the shell. The entrypoint becomes
/// part of the command, and the request no longer asks for it.
std::vector<std::string> take_image_command(runtime::Request& request, const edf::Site& site,
                                            const Variables& variables);

}  // namespace brolga::ctl

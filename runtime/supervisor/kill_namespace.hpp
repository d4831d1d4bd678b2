#pragma once

#include "base/deadline.hpp"

namespace brolga::runtime {

/// Kills every process in a user namespace or below it, and waits for them. False if some are left
/// at the deadline.
bool kill_namespace(int user_namespace, Deadline deadline);

}  // namespace brolga::runtime

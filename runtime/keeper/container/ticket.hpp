#pragma once

#include "edf/environment.hpp"
#include "hooks/keeper/setup.hpp"
#include "runtime/common/container.hpp"

namespace brolga::runtime {

/// How a step's tasks enter a container. Throws if the working directory is not there.
/// Notes in `container` what its first task starts with. `host_root` is the host's "/", if the
/// caller has left the host's files behind.
join::Ticket make_ticket(const edf::Environment& resolved, const join::Step& step,
                         Container& container, const hooks::StepDefaults& defaults = {},
                         int host_root = -1);

}  // namespace brolga::runtime

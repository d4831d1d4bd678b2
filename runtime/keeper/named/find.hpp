#pragma once

#include "runtime/common/container.hpp"
#include "runtime/keeper/process/input.hpp"

namespace brolga::runtime {

/// The job's container of that name on this node. If there is none and `may_start`, has the holder
/// start the one that the keeper's step describes, unless one of that name has been lost.
Container find_named_container(const KeeperInput& input, const std::string& name, bool may_start);

}  // namespace brolga::runtime

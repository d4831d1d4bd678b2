#pragma once

#include "runtime/common/container.hpp"
#include "runtime/keeper/process/input.hpp"

namespace brolga::runtime {

/// The container on this node that the request names: one of the job's named ones, or that of its
/// step JOB.STEP. If there is none and the request has an image, has the holder start it, unless
/// one of that name has been lost.
Container find_named_container(const KeeperInput& input);

}  // namespace brolga::runtime

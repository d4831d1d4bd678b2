#pragma once

#include "hooks/keeper/setup.hpp"
#include "runtime/common/container.hpp"

namespace brolga::runtime {

/// Warns, on one node, if the step has a PMIx server and its image a client, but the container's
/// user id or network keeps them apart.
void warn_if_pmix_fails(const Container& container, const hooks::PlannedContainer& planned);

}  // namespace brolga::runtime

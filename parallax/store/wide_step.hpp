#pragma once

#include "base/variables.hpp"

// A step with so many nodes that they must not all write to the store.
namespace brolga::parallax {

bool is_in_wide_step(const Variables& variables);

/// Delays a wide step's other nodes for a moment, in which the first makes the store and takes
/// the lease. They then only look. False if this process need not wait.
bool let_first_node_begin(const Variables& variables);

}  // namespace brolga::parallax

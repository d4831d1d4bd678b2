#pragma once

#include <string>

#include "parallax/derive/derive.hpp"
#include "runtime/results/changes.hpp"

namespace brolga::runtime {

/// Stores a running container's changes as one layer on its image. `derivation` has the origin, and
/// the names or the key. `variables` and `homes` are as for `find_changes`.
parallax::AcquiredImage store_changes(const Container& container, parallax::Derivation derivation,
                                      const parallax::Options& options, const Variables& variables,
                                      Homes homes = Homes::left_out);

}  // namespace brolga::runtime

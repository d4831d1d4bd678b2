#pragma once

#include <string>

#include "runtime/common/container.hpp"

namespace brolga::runtime {

/// Where a step's tasks start in a container. Throws if the EDF names a directory that is not
/// there.
std::string choose_directory(const edf::Environment& resolved, const join::Step& step,
                             const Container& container);

}  // namespace brolga::runtime

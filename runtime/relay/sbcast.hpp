#pragma once

#include "base/process.hpp"
#include "runtime/relay/caller.hpp"

namespace brolga::runtime {

/// Makes sbcast's source and destination mean on the host what they mean to the caller. Throws if
/// the file would arrive where no container could see it.
void translate_sbcast(Command& command, const Caller& caller);

}  // namespace brolga::runtime

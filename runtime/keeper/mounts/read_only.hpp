#pragma once

#include <string>
#include <vector>

#include "runtime/keeper/mounts/binding.hpp"

namespace brolga::runtime {

/// Makes the host's directories among `bindings` that have the flag "ro" read-only all the way
/// down, by giving each a copy under `directory` as its source. For use after `isolate`.
///
/// A mount that propagates keeps its own flags, so what the host mounts later, as autofs does,
/// would arrive writable. The copies are cut off from that, and a child process, which ends with
/// this one, adds each such mount to them read-only.
void seal_read_only(std::vector<Binding>& bindings, const std::string& directory);

}  // namespace brolga::runtime

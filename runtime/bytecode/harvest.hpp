#pragma once

#include "runtime/bytecode/cache.hpp"

namespace brolga::runtime {

/// A quick look that asks nothing of the image or the store.
bool may_have_new_bytecode(const Container& container);

/// Bars the sources that have a mount on them for `process`, which is in a named container.
void note_covered_sources(const Container& container, pid_t process);

/// In the keeper's namespaces. Adds to the cache the bytecode in the writable layer that was
/// compiled from the image's own files, or as much as it can in two seconds. Gives the number of
/// modules.
size_t harvest_bytecode(const Container& container, const BytecodeCache& cache);

}  // namespace brolga::runtime

#pragma once

#include "pod/pod.hpp"
#include "pod/source.hpp"

namespace brolga::pod {

/// Reads one Pod and its ConfigMaps. The faults and the warnings are left in `source`.
Definition read_manifest(Source& source);

}  // namespace brolga::pod

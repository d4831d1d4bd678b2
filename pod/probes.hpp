#pragma once

#include "pod/pod.hpp"
#include "pod/source.hpp"

namespace brolga::pod {

/// A "startupProbe" or "readinessProbe" of `container`, which has these variables.
Probe read_probe(const Yaml& field, const Yaml& container, const edf::Table& variables,
                 Source& source);

}  // namespace brolga::pod

#pragma once

#include <string>
#include <vector>

#include "pod/volumes.hpp"

namespace brolga::pod {

/// What a container is read against.
struct Surroundings {
    Source& source;
    const ConfigMaps& config_maps;
    Volumes& volumes;
    std::string pod_name;
    /// The pod's "securityContext", if any.
    const Yaml* security = nullptr;
};

/// An entry of "containers" or "initContainers", with the pod's annotations that are for it.
Member read_container(const Yaml& entry, Member::Role role, const std::vector<Yaml>& annotations,
                      const Surroundings& pod);

/// Names the fields of a "securityContext" that cannot be honoured.
void check_security(const Yaml& field, Source& source);

}  // namespace brolga::pod

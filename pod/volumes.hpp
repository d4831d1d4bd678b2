#pragma once

#include <map>
#include <string>

#include "pod/config_maps.hpp"
#include "pod/pod.hpp"

namespace brolga::pod {

/// A pod's volumes. Only those that a container mounts become part of the Pod.
class Volumes {
public:
    Volumes(Source& source, const ConfigMaps& config_maps, Pod& pod)
        : source_(source), config_maps_(config_maps), pod_(pod) {}

    /// An entry of "volumes".
    void declare(const Yaml& entry);
    /// An entry of a container's "volumeMounts".
    void mount(const Yaml& entry, Member& member);

private:
    struct Declared {
        /// With an empty path, the volume is the pod's own.
        HostPath host;
        Volume volume;
        bool read_only = false;
        bool used = false;
    };

    HostPath read_host_path(const Yaml& field);
    std::vector<Volume::File> read_files(const Yaml& field);

    Source& source_;
    const ConfigMaps& config_maps_;
    Pod& pod_;
    std::map<std::string, Declared> declared_;
    size_t file_bytes_ = 0;
};

}  // namespace brolga::pod

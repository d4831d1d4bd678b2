#pragma once

#include <map>
#include <string>

#include "pod/pod.hpp"

namespace brolga::runtime {

/// Makes the hostPaths that are to be made, and throws if one is not of its type.
void prepare_host_paths(const pod::Pod& pod, const Variables& job);

/// A pod's emptyDirs and ConfigMaps on one node. They end with the directories that hold them.
class PodVolumes {
public:
    /// `on_disk` may be empty.
    PodVolumes(const pod::Pod& pod, const std::string& in_memory, const std::string& on_disk);

    /// What to bind. A subPath that does not exist is made, as a directory.
    std::string source_of(const pod::VolumeMount& mount) const;

private:
    std::map<std::string, std::string> paths_;
};

}  // namespace brolga::runtime

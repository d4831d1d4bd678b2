#pragma once

#include <cstdint>
#include <string>

#include "parallax/common/convert_settings.hpp"

namespace brolga::parallax {

/// Those in this process's affinity mask.
uint64_t allowed_cpus();

/// The tightest limits on a process's cgroups and their ancestors, in either cgroup version.
struct CgroupLimits {
    /// The CPU quota, rounded up.
    uint64_t cpus = UINT64_MAX;
    uint64_t memory = UINT64_MAX;
};

/// `membership` is the text of /proc/self/cgroup, and `mount` where the hierarchies are.
CgroupLimits cgroup_limits(const std::string& membership, const std::string& mount);
CgroupLimits own_cgroup_limits();

/// `settings.threads`, or as many as this job's CPUs and memory allow.
unsigned compressing_threads(const ConvertSettings& settings);

}  // namespace brolga::parallax

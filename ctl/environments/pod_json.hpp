#pragma once

#include <functional>

#include "ctl/json.hpp"
#include "pod/pod.hpp"

// What `brolga render` shows of a pod beyond its containers' environments.
namespace brolga::ctl {

Json volume_mounts_of(const std::vector<pod::VolumeMount>& mounts);
/// Its command, probes and volume mounts.
Json details_of(const pod::Member& member);
Json pod_json(const pod::Pod& pod, const std::function<Json(const edf::Environment&)>& show);

}  // namespace brolga::ctl

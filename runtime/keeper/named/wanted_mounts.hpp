#pragma once

#include "runtime/common/container.hpp"
#include "runtime/keeper/process/input.hpp"

// Which mounts a step has in a named container.
namespace brolga::runtime {

/// On an "umount": the container's root filesystem shows at its target, not an empty directory.
inline constexpr const char* layer_flag = "layer";

/// Whether a step whose mounts are `own` does without `mount` by --no-container-mount-home.
bool is_home_turned_off(const edf::Mount& mount, const Mounts& own);

/// What the step asks for, on top of the unasked mounts that it gets in this container. The
/// container's mounts cannot be taken away from one step, so those that it rejects are covered.
Mounts wanted_mounts(const Mounts& own, const Container& container, const KeeperInput& input);

}  // namespace brolga::runtime

#pragma once

#include <optional>

#include "runtime/keeper/mounts/filesystems.hpp"
#include "runtime/keeper/named/step_relay.hpp"
#include "runtime/keeper/process/namespaces.hpp"

// A step sees a named container through a copy of its mount namespace, so that what the step adds
// is its own, and ends with it.
namespace brolga::runtime {

/// Those of `wanted` that have to be added to a container that has `present`.
Mounts missing_mounts(const Mounts& wanted, const Mounts& present);

/// The step's network, IPC and UTS namespaces that are not the host's, as CLONE_NEW* flags.
struct StepNamespaces {
    /// The container's.
    int joined = 0;
    int own = 0;
};

/// Leaves this process in such a copy, which also has `mounts` and the relay's socket. It has the
/// ids of the container's first step, or else `other_ids`.
void enter_step_view(const Container& container, const Mounts& mounts,
                     const std::optional<Ids>& other_ids, StepNamespaces namespaces,
                     const StepRelay& relay, Filesystems& filesystems);

}  // namespace brolga::runtime

#pragma once

#include <string>

#include "base/fd.hpp"
#include "mounter/caller.hpp"

namespace brolga::mounter {

/// Mounts a SquashFS on `target`, read-only, without devices or setuid, and with root's files
/// shown as the caller's.
void mount_squashfs(const std::string& device, const std::string& target, const Caller& caller);

/// Becomes the caller, and gives a copy of the mount at `target` that is attached nowhere and
/// whose flags cannot be cleared.
Fd hand_over(const std::string& target, const Caller& caller);

}  // namespace brolga::mounter

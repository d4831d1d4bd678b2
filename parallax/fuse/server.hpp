#pragma once

#include <cstdint>
#include <string>

#include "parallax/fuse/assignment.hpp"

namespace brolga::parallax::fuse {

/// Mounts the SquashFS that starts `offset` bytes into `image`, and serves it until it is unmounted
/// or handed over. The caller must be allowed to mount, as it is in its own user and mount
/// namespaces.
void serve(const std::string& image, uint64_t offset, const std::string& target, bool is_stored,
           const Assignment& assignment);

}  // namespace brolga::parallax::fuse

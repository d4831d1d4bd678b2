#pragma once

#include <string>

#include "edf/site.hpp"
#include "join/protocol.hpp"
#include "parallax/oci/image.hpp"

namespace brolga::runtime {

/// Has the kernel mount an image of a site store on `target`, if the site loads the mount plugin.
/// False means that FUSE must do it, and `-v` says why.
bool mount_through_kernel(const parallax::Image& image, const std::string& target,
                          const join::Step& step, const edf::Site& site);

}  // namespace brolga::runtime

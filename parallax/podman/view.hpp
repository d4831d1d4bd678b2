#pragma once

#include <string>

#include "parallax/pull/acquire.hpp"

namespace brolga::parallax {

/// Brings a user's view of the stores up to date: a small image store in Podman's own format, whose
/// layers are empty and which brolga-podman-mount fills from the SquashFS files. Gives the path of
/// the storage.conf that makes Podman use it.
std::string update_podman_view(const Options& options, const std::string& squashfuse);

/// Beside a layer's directory, a file with this suffix tells the mount program what to mount: the
/// store's directory, the image's digest and the FUSE program, separated by null bytes.
inline constexpr const char* podman_layer_suffix = ".brolga";

}  // namespace brolga::parallax

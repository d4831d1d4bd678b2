#pragma once

#include <string>

#include "runtime/container.hpp"

namespace brolga::runtime {

/// Writes a running container's root, with its changes and without its mounts, as an image file.
void save_container(const Container& container, const std::string& path);

/// Does what --container-save asks, on the step's first node.
void save_if_asked(const join::Step& step, const Container& container);

}  // namespace brolga::runtime

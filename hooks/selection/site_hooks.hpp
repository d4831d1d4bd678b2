#pragma once

#include <string>

#include "hooks/binaries/root_fs.hpp"

// The site's own OCI hook definitions in `directories`. Podman reports the faulty ones.
namespace brolga::hooks {

bool site_hook_has_stage(const std::string& stage, const Names& directories);

/// Whether one has `name` in the annotations that start it, or in its command.
bool site_hook_knows(const std::string& name, const Names& directories);

}  // namespace brolga::hooks

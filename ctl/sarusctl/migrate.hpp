#pragma once

#include <string>

#include "parallax/common/options.hpp"
#include "parallax/upkeep/listing.hpp"

namespace brolga::ctl {

/// What "brolga migrate" imports for one argument.
struct Migration {
    std::string source;
    /// The name to give it; empty leaves that to "brolga pull".
    std::string name;
};

/// A bare name or ID is an image in Podman's storage. A source of any other form stays what it is.
Migration plan_migration(const std::string& word, const parallax::Options& options);

/// A migrated image is also stored as "containers-storage:NAME", which would keep it once its
/// given name has gone. Adds such names to those that are to be removed.
parallax::Selection with_podman_names(parallax::Selection selection);

}  // namespace brolga::ctl

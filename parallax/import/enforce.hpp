#pragma once

#include <string>

#include "parallax/source/source.hpp"
#include "parallax/store/evidence.hpp"

// policy.json applied to sources, as Podman applies it to a pull.
namespace brolga::parallax {

/// The user's, except for an import into a site store whose images must satisfy the system's.
Policy policy_for(const Options& options);

/// Throws Rejected if a file, a layout or an image in Podman's storage is not accepted as it is.
void check_local_source(const SourceName& name, const Options& options);

bool needs_signatures(const Source& source, const Options& options);

/// Fetches the signatures that the policy asks for, and throws Rejected unless they will do.
/// `digest` is that of the image for one platform. Other sources than registries have none.
Verification verify_source(Source& source, const std::string& digest, const Options& options);

}  // namespace brolga::parallax

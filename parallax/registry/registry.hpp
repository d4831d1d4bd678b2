#pragma once

#include "parallax/common/options.hpp"
#include "parallax/source/source.hpp"

namespace brolga::parallax {

/// Tries each registry that `name` may mean, mirrors first, until one has the image.
/// `check_policy` throws Rejected for a full name that must not be tried.
std::unique_ptr<Source> open_registry(const Reference& name, const std::string& pinned_digest,
                                      const Options& options, Effort effort,
                                      const std::function<void(const Reference&)>& check_policy);

}  // namespace brolga::parallax

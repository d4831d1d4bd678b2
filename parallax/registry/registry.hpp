#pragma once

#include "parallax/source/source.hpp"

namespace brolga::parallax {

/// Tries each registry that `name` may mean, mirrors first, until one has the image.
std::unique_ptr<Source> open_registry(const Reference& name, const std::string& pinned_digest,
                                      const Options& options, Effort effort);

}  // namespace brolga::parallax

#pragma once

#include <memory>
#include <string>

#include "parallax/common/options.hpp"
#include "parallax/source/source.hpp"

namespace brolga::parallax {

/// For what is as large as an image, and so goes where images go and not to a small /tmp.
std::string directory_for_copy(const Options& options);

/// Finds what `name` means now, or the image with `pinned_digest` in the same place.
std::unique_ptr<Source> open_source(const SourceName& name, const std::string& pinned_digest,
                                    const Options& options, Effort effort);

}  // namespace brolga::parallax

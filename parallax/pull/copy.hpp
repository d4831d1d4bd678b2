#pragma once

#include <optional>
#include <string>

#include "parallax/pull/pull.hpp"

namespace brolga::parallax {

/// If `source` is a given name or a digest in one of `options.unsearched_stores`, copies that image
/// into the import store. The caller names the copy. Nothing if `pull` should deal with the source.
///
/// A name that the import store has keeps its meaning there, unless `mode.ignore_given`; with that,
/// only an image that has no other source is copied.
std::optional<Pulled> copy_from_other_store(const std::string& source, const Options& options,
                                            PullMode mode);

}  // namespace brolga::parallax

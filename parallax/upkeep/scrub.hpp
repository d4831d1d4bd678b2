#pragma once

#include <string>

#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// Writes an image that may hold foreign bytes afresh from its own files, as a new generation.
/// Needs no source. Like a repair, it leaves the old generation for a sweep.
void scrub_image(const Store& store, const std::string& digest, const Options& options);

}  // namespace brolga::parallax

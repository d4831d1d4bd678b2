#pragma once

#include "hooks/injection/edits.hpp"

namespace brolga::hooks {

/// Which of a feature's variants to use, of those `available` on this node: the one that was asked
/// for, or else what suits the image. Throws if there is none.
Names choose_variants(const Feature& feature, const Names& available,
                      const ContainerConfig& container, ImageLibraries& image, Names& warnings);

}  // namespace brolga::hooks

#pragma once

#include "hooks/plan.hpp"

namespace brolga::hooks {

/// Which of a feature's variants to use, of those `offered` by this node: the one that was asked
/// for, or else what suits the image. Throws if there is none.
Names choose_variants(const Feature& feature, const Names& offered, const Request& request,
                      Image& image, Names& warnings);

}  // namespace brolga::hooks

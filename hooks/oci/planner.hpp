#pragma once

#include "hooks/injection/edits.hpp"

namespace brolga::hooks {

/// Throws, saying why and what to do, if a feature that was asked for cannot work.
ContainerEdits plan_edits(Catalogue& catalogue, const ContainerConfig& container, RootFs& host,
                          ImageLibraries& image);

}  // namespace brolga::hooks

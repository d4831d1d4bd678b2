#include "hooks/injection/edits.hpp"

namespace brolga::hooks {

const Feature* ContainerEdits::acting(std::string_view action) const {
    const auto step = std::find_if(features.begin(), features.end(), [&](const Enabled& each) {
        return each.feature->action == action;
    });
    return step == features.end() ? nullptr : step->feature;
}

bool ContainerEdits::has(std::string_view feature) const {
    return std::any_of(features.begin(), features.end(),
                       [&](const Enabled& each) { return each.feature->name == feature; });
}

}  // namespace brolga::hooks

#pragma once

#include <map>
#include <string>

#include "base/variables.hpp"
#include "pod/source.hpp"

namespace brolga::pod {

/// The ConfigMaps that stand beside the pod in its file.
class ConfigMaps {
public:
    void add(const Yaml& document, Source& source);

    /// The data of the one that `reference` names; nullptr if it is absent and marked optional.
    const Variables* find(const Yaml& reference) const;
    /// Likewise for the value of one `key` in it.
    const std::string* find(const Yaml& reference, const Yaml& key) const;

private:
    std::map<std::string, Variables> maps_;
};

}  // namespace brolga::pod

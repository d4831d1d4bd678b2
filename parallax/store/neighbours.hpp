#pragma once

#include <map>
#include <string>
#include <vector>

#include "parallax/common/options.hpp"
#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// The other stores that a user sees beside one. A name in any store may mean an image in another.
class Neighbours {
public:
    struct Name {
        NameRecord record;
        std::string store;
    };

    Neighbours(Store own, const Options& options);

    /// As `Store::manifests_of`, by whichever store has the index.
    std::vector<std::string> manifests_of(const std::string& digest) const;
    /// True if any of the stores, the own one included, has an image for this manifest or index.
    bool leads_somewhere(const std::string& digest) const;
    /// By image: the names in other stores that depend on the own one for it.
    std::map<std::string, std::vector<Name>> dependent_names() const;

    /// For a given name in the own store: tells the stores that it depends on, or no longer does.
    void announce(const NameRecord& name) const;
    void retract(const NameRecord& name) const;

private:
    std::string file_of(const NameRecord& name) const;

    const Store own_;
    std::vector<Store> others_;
};

}  // namespace brolga::parallax

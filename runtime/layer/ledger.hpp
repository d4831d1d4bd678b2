#pragma once

#include <set>
#include <string>
#include <vector>

#include "runtime/common/container.hpp"

// Leftovers are files that a step wrote to its container's writable layer, in a place where a bare
// step's would have lasted. The keeper notes those places in a ledger among its private files, and
// when a step ends its supervisor puts what is new there into an archive on the host.
namespace brolga::runtime {

/// Its paths are those of the keeper's mount namespace.
struct WatchedLayer {
    /// The folder that it gets in the archive; empty for the main container's.
    std::string name;
    std::string root;
    /// The overlay's upper directory.
    std::string upper;
    /// In the container. Empty if its writes are disposable.
    std::set<std::string> places;
    /// By path, the size and time of each file that is Brolga's own or has been kept already.
    Variables settled;
};
BROLGA_MESSAGE(WatchedLayer, name, root, upper, places, settled);

struct Ledger {
    /// The one that an earlier step of a named container began, if any.
    std::string archive;
    /// The main container's comes first.
    std::vector<WatchedLayer> layers;
};
BROLGA_MESSAGE(Ledger, archive, layers);

inline std::string ledger_path(const Container& main) {
    return main.paths.directory + "/ledger";
}

/// Takes the layer's present files as no results, but for those that an entrypoint may have
/// written.
void settle_layer(WatchedLayer& layer, bool ran_entrypoint);

/// The layer's leftovers with their stamps. `view` leads to the keeper's mount namespace.
Variables find_leftovers(const WatchedLayer& layer, const std::string& view,
                         const std::string& home);

}  // namespace brolga::runtime

#pragma once

#include <functional>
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

/// Takes the layer's present files as no results, but for those that an entrypoint may have
/// written.
void settle_layer(WatchedLayer& layer, bool ran_entrypoint);

/// `directory` is the main container's, whose layer comes first.
void write_ledger(const std::string& directory, const std::vector<WatchedLayer>& layers);

/// At the end of a step that started in `working_directory`: keeps the leftovers and says where,
/// and says so if the layer is full. Throws if there are files that could not be kept.
void keep_leftovers(const join::Step& step, const Container& container,
                    const std::string& working_directory,
                    const std::function<void()>& before_writing);

}  // namespace brolga::runtime

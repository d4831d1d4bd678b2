#pragma once

#include <string>

#include "base/fd.hpp"

namespace brolga::runtime {

/// A container's writable layer on a node's own disk: the only thing of a step that a crash can
/// leave behind. It is locked while in use, so that a later sweep can tell.
class LayerDirectory {
public:
    /// With an empty `parent` there is none, and the layer stays in memory.
    explicit LayerDirectory(const std::string& parent);
    LayerDirectory(const LayerDirectory&) = delete;
    LayerDirectory& operator=(const LayerDirectory&) = delete;
    ~LayerDirectory();

    const std::string& path() const { return path_; }

private:
    std::string path_;
    Fd lock_;
};

/// Deletes the calling user's layers under `parent` that no container is using.
void sweep_layers(const std::string& parent);

}  // namespace brolga::runtime

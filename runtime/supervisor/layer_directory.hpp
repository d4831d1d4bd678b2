#pragma once

#include <string>

#include "base/fd.hpp"

namespace brolga::runtime {

/// A container's writable layer on a node's own disk: the only thing of a step that a crash can
/// leave behind. It is locked while in use, so that a later sweep can tell.
class LayerDirectory {
public:
    /// `setting` is the site's runtime.writable_dir.
    explicit LayerDirectory(const std::string& setting);
    LayerDirectory(const LayerDirectory&) = delete;
    LayerDirectory& operator=(const LayerDirectory&) = delete;
    ~LayerDirectory();

    /// Empty if the layer stays in memory.
    const std::string& path() const { return path_; }

private:
    bool make_in(const std::string& parent);

    std::string path_;
    Fd lock_;
};

/// Deletes the calling user's layers that no container is using, wherever `setting` may put them.
void sweep_layers(const std::string& setting);

}  // namespace brolga::runtime

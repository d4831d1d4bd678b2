#pragma once

#include <functional>
#include <string>

#include "base/fd.hpp"
#include "base/variables.hpp"

namespace brolga::runtime {

/// The directory on this node's own disk in which all of a user's builds work, and Podman keeps its
/// cache. Builds that run at the same time share it.
class Workspace {
public:
    /// It lies below `parent`, or if that is empty below the first suitable temporary directory.
    Workspace(const std::string& parent, const Variables& variables);
    Workspace(const Workspace&) = delete;
    Workspace& operator=(const Workspace&) = delete;
    ~Workspace();

    const std::string& path() const { return path_; }
    std::string podman_storage() const { return path_ + "/podman"; }
    /// It outlasts a build, because Podman keeps the directories of RUN --mount=type=cache there.
    std::string podman_temporary() const { return path_ + "/tmp"; }
    /// Says which stored images hold which of the cached layers.
    std::string notes() const { return path_ + "/stored"; }
    /// This build's own directory, from `begin` on.
    const std::string& scratch() const { return scratch_; }

    /// If an earlier build failed or was cut short, and none is running, first removes what it
    /// left. `remove_containers` does Podman's part of that, and is called under `run_isolated`.
    void begin(const std::function<void()>& remove_containers);
    /// It has then left nothing for a later build to remove.
    void podman_has_succeeded() { is_tidy_ = true; }
    /// Deletes it all, unless another build is using it.
    void remove();

private:
    bool lock(int operation) const;
    void remove_remains() const;

    std::string path_;
    Fd directory_;
    std::string scratch_;
    bool is_tidy_ = false;
};

}  // namespace brolga::runtime

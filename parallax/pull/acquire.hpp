#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/variables.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/options.hpp"
#include "parallax/oci/image.hpp"
#include "parallax/store/acquired_image.hpp"

// What launching a job needs from Parallax.
namespace brolga::parallax {

/// What a source means at the moment of submission.
struct Pin {
    enum class State { stored, in_registry, file, unreachable };

    /// `in_registry` stands for any source that has yet to be imported.
    State state = State::file;
    /// The index's digest if there is one. Empty for a file, or a tag that no registry explained.
    std::string digest;
    /// Why no registry answered.
    std::string problem;
    /// The image's own variables and entrypoint, if it is a file or is stored for this platform.
    std::optional<ImageConfig> config;
};

/// Settles which image `source` is without importing it, and protects it from `gc` while the
/// job waits. Throws ImageNotFound or AccessDenied where that is the trouble. A stored tag
/// needs no network. Only a `containers-storage:` image is imported, as no other node can see it.
Pin pin(const std::string& source, const Options& options);

/// Finds `source` in the stores, or imports it once for all who ask. With a `pinned_digest` from
/// `pin`, gives exactly that image. Leaves no thread running. A throwaway copy has no name, and
/// its path works only while the calling process lives. `before_import` is called once no store has
/// proved to have the image.
AcquiredImage acquire(const std::string& source, const std::string& pinned_digest,
                      const Options& options, const std::function<void()>& before_import = {});

}  // namespace brolga::parallax

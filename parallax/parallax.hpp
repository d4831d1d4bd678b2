#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/variables.hpp"
#include "parallax/image.hpp"

// What launching a job needs from Parallax.
namespace brolga::parallax {

enum class PullPolicy { missing, newer, always, never };

PullPolicy parse_pull_policy(const std::string& name);

struct Options {
    /// Searched in order.
    std::vector<std::string> stores;
    /// Where a missing image is imported to; empty for a throwaway copy (EDF_IMAGESTORE=void).
    std::string import_store;
    PullPolicy pull = PullPolicy::missing;
    /// The user's variables: HOME, credential files, proxies.
    Variables variables;
    std::vector<std::string> insecure_registries;
    std::chrono::seconds import_timeout{3600};
    std::chrono::seconds registry_timeout{3};
};

/// What a source means at the moment of submission.
struct Pin {
    enum class State { stored, in_registry, file, unreachable };

    State state = State::file;
    /// The index's digest if there is one. Empty for a file, or if no registry answered.
    std::string digest;
    /// Why no registry answered.
    std::string problem;
};

/// Settles which image `source` is without importing it, and protects a stored one from `gc` while
/// the job waits. Throws if the image does not exist or access is denied. A stored tag needs no
/// network.
Pin pin(const std::string& source, const Options& options);

/// An image in use. While this object lives, the image is not removed from under its reader.
struct HeldImage {
    Image image;
    std::shared_ptr<void> hold;

    /// To be called about hourly by a long job.
    void renew() const;
};

/// Finds `source` in the stores, or imports it once for all who ask. With a `pinned_digest` from
/// `pin`, gives exactly that image. Leaves no thread running.
HeldImage acquire(const std::string& source, const std::string& pinned_digest,
                  const Options& options);

}  // namespace brolga::parallax

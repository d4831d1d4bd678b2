#pragma once

#include <string>
#include <vector>

#include "parallax/oci/image.hpp"
#include "runtime/results/changes.hpp"

// A container's changes as one file: a SquashFS of the changed files, followed by a manifest.
namespace brolga::runtime {

struct ChangesManifest {
    /// The image that was changed: its name, and its digest or else its file's path and version.
    std::string name;
    std::string digest;
    std::string path;
    std::string version;
    std::vector<std::string> removed;
};

/// In the keeper's namespaces.
void write_changes(const Container& container, const Baseline& baseline, const Changes& changes,
                   int out_fd);

/// `name` is what an error calls the file.
ChangesManifest read_manifest(int changes_fd, const std::string& name);

/// Writes `base` with the changes made to it, as one image.
void apply_changes(const parallax::Image& base, int changes_fd, const std::string& name,
                   int out_fd);

}  // namespace brolga::runtime

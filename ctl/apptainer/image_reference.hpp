#pragma once

#include <optional>
#include <string>

#include "base/variables.hpp"

namespace brolga::ctl::apptainer {

/// What `pull` writes in place of an image. The image itself stays in the store, under the site's
/// policy, and is imported again by its digest if it has gone.
struct ImageReference {
    /// As an EDF would name it.
    std::string source;
    std::string digest;
    /// Those that chose the stores. Nextflow clears every variable before it starts a task.
    Variables store_variables;
};

void write_reference(const std::string& path, const ImageReference& reference);
/// Nothing for any other file. Another user's file has no say in which stores are used.
std::optional<ImageReference> read_reference(const std::string& path);

/// Brolga's spelling of one of Apptainer's URIs; nothing for a path. Throws for a kind of URI that
/// Brolga cannot import.
std::optional<std::string> source_of_uri(const std::string& uri);

}  // namespace brolga::ctl::apptainer

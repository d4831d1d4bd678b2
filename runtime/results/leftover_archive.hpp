#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace brolga::runtime {

struct ArchivePart {
    /// What the files' names start with in the archive; may be empty.
    std::string folder;
    std::string directory;
    /// Relative to `directory`.
    std::vector<std::string> files;
};

struct ArchiveRequest {
    /// An archive to add to if it still exists, or empty.
    std::string earlier;
    /// Otherwise paths for a new one, without ".tar", to try in turn.
    std::vector<std::string> stems;
    std::vector<ArchivePart> parts;
    /// The files' owner, as the host knows it.
    uid_t uid = 0;
    gid_t gid = 0;
};

/// Writes a tar file that only the user can read, and gives its path. It replaces no file, and
/// leaves nothing of an attempt that fails.
std::string write_archive(const ArchiveRequest& request);

}  // namespace brolga::runtime

#pragma once

#include <sys/stat.h>

#include <optional>

#include "parallax/squashfs/snapshot.hpp"

// Files that other processes may be writing while they are read.
namespace brolga::parallax {

struct stat examine(int fd, std::string_view name);

/// True if the size or the time of modification differs.
bool looks_modified(const struct stat& before, const struct stat& after);

/// Stores the data of a regular file that had this `status` when it was opened. Nothing if what was
/// read may be a mixture of two versions. With `may_grow`, what is appended meanwhile is left out.
std::optional<Location> store_one_version(Snapshot& snapshot, const Header& header, int fd,
                                          const struct stat& status, size_t block_size,
                                          bool may_grow);

}  // namespace brolga::parallax

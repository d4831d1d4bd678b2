#pragma once

#include <cstdint>
#include <string>

#include "base/fd.hpp"

// What one user's jobs remember about images, in order to start them sooner. It lies in a private
// directory of the store that the user imports to. Any file in it may vanish at any time.
namespace brolga::parallax {

/// Empty if `store` is.
std::string user_cache_directory(const std::string& store);

/// Makes it if need be. Throws unless it is the caller's, and closed to everyone else.
void make_user_cache(const std::string& directory);

/// An empty Fd unless the file is a regular one that only the caller can have written.
Fd open_cached(const std::string& path);

/// Replaces a small file in one step. It is not synced, so its reader must notice damage.
void write_cached(const std::string& path, std::string_view contents);

/// Gives the size of what it has removed, or would.
uint64_t clear_user_cache(const std::string& directory, bool dry_run);

/// 32 hexadecimal digits that differ for any other contents of an image file, and are the same on
/// every node. Nothing writes to a store's files, so with `is_stored` their times do not count.
std::string image_file_key(int fd, const std::string& path, uint64_t offset, bool is_stored);

}  // namespace brolga::parallax

#pragma once

#include <linux/fuse.h>

#include <functional>
#include <span>
#include <string_view>

#include "parallax/fuse/cached_bytecode.hpp"
#include "parallax/fuse/contents.hpp"
#include "parallax/fuse/directory.hpp"

namespace brolga::parallax::fuse {

/// The most that the kernel is allowed to ask for at once.
inline constexpr size_t max_read_size = 512 << 10;

/// The one answer to a request: an errno, or 0 and the parts of its body.
using Answer = std::function<void(int error, std::span<const std::string_view> parts)>;

/// Answers the kernel's requests about an image, on any number of threads.
///
/// An image never changes, so the kernel is told to cache everything for good, missing names too,
/// and not to report opens. A node's id is its inode's place in the image, so nothing has to be
/// remembered for the kernel's sake.
class Filesystem {
public:
    /// Refuses an image whose root cannot be listed. See `Contents` for `budget`.
    Filesystem(const Volume& volume, size_t budget, unsigned cpus, AttachedBytecode bytecode = {});

    /// `room` is the thread's own, of `max_read_size`. If this throws, it has not answered.
    void handle(const fuse_in_header& header, std::string_view body, std::span<char> room,
                const Answer& answer);

private:
    uint64_t reference_of(uint64_t node) const;
    fuse_entry_out describe(uint64_t reference) const;
    std::shared_ptr<Directory> listing(uint64_t reference);
    fuse_entry_out look_up(uint64_t directory, std::string_view name);
    std::string list(uint64_t directory, const fuse_read_in& request, bool with_attributes);
    void send_xattr(uint64_t reference, std::string_view name, size_t size, const Answer& answer);

    const Volume& volume_;
    Contents contents_;
    CachedBytecode bytecode_;
    Cache<Directory> listings_;
};

}  // namespace brolga::parallax::fuse

#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "parallax/fuse/bytecode_file.hpp"
#include "parallax/fuse/directory.hpp"

namespace brolga::parallax::fuse {

struct AttachedBytecode {
    PycIndex index;
    /// Of the file's first byte, in the volume.
    uint64_t address = 0;
};

/// Two servers give out the same node ids and contents only if this is the same for both.
std::string identity_of(const AttachedBytecode& bytecode);

/// Empty unless `file` holds bytecode of the volume's image.
AttachedBytecode attach_bytecode(Volume& volume, BytecodeFile file);

/// Shows cached .pyc files, and the folders that they need, among an image's own files. Their
/// inodes are numbered after the image's, so that `statfs` tells which they are.
class CachedBytecode {
public:
    CachedBytecode(const Volume& volume, AttachedBytecode attached);

    static bool owns(uint64_t reference) { return reference >= first_reference; }

    /// These two take the image's references too.
    Inode inode(uint64_t reference) const;
    Directory listing(uint64_t reference) const;

    /// A file that is damaged, or has vanished, reads as zeros, which Python takes for stale. If
    /// some of it has been given out already this throws, and Python compiles in that case too.
    std::string read(uint64_t reference, uint64_t offset, size_t size);

private:
    /// Beyond any place in an inode table.
    static constexpr uint64_t first_reference = uint64_t{1} << 48;

    enum class Given : uint8_t { nothing, bytecode, zeros };
    struct Pyc {
        std::string bytes;
        size_t weight() const { return bytes.capacity(); }
    };

    /// Each file has two: its own, and one for its folder if it is the first in a new one.
    static uint64_t reference_of(size_t file, bool is_folder) {
        return first_reference + 2 * file + (is_folder ? 1 : 0);
    }
    /// The number of the first file in a directory's folder, or that of all files if it has none.
    size_t first_in(uint32_t directory, bool needs_folder) const;
    std::string load(size_t file, bool is_at_start);

    const Volume& volume_;
    uint64_t address_;
    /// Sorted.
    std::vector<std::pair<PycPlace, PycRecord>> files_;
    std::vector<std::atomic<Given>> given_;
    Cache<Pyc> partly_read_{2 << 20};
};

}  // namespace brolga::parallax::fuse

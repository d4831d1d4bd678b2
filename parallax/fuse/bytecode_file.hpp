#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.hpp"

// The file in a user's cache that holds the Python bytecode of one image: a header, a zstd frame
// for each .pyc file, and an index. Whatever is damaged or belongs to another image counts as
// absent.
namespace brolga::parallax::fuse {

inline constexpr std::string_view bytecode_folder = "__pycache__";
inline constexpr size_t max_pyc_size = 16 << 20;

/// Where in the image a .pyc file appears.
struct PycPlace {
    /// The number of the inode of its __pycache__; with `needs_folder`, of the directory that lacks
    /// one.
    uint32_t directory = 0;
    bool needs_folder = false;
    std::string name;

    auto operator<=>(const PycPlace&) const = default;
};

struct PycRecord {
    /// The number of the inode of the image's own stale file of that name, or 0.
    uint32_t replaces = 0;
    uint32_t mtime = 0;
    uint32_t size = 0;
    uint32_t frame_start = 0;
    uint32_t frame_size = 0;
    uint32_t frame_checksum = 0;

    /// The .pyc file, unless `frame` is not the one that was written.
    std::optional<std::string> unpack(std::string_view frame) const;
};

using PycIndex = std::map<PycPlace, PycRecord>;

/// Named after the image's path, so that a replaced image's successor takes its room.
std::string bytecode_path(const std::string& cache, const std::string& image_path);

struct BytecodeFile {
    /// Empty if there is no usable file. The index is checked here, and each frame when it is read.
    static BytecodeFile open(const std::string& path);

    bool is_intact(const PycRecord& record) const;

    Fd fd;
    /// The `image_file_key` of its image.
    std::string image_key;
    uint32_t frames_end = 0;
    PycIndex index;
};

/// Replaces a file with one that holds more. Earlier frames keep their offsets.
class BytecodeWriter {
public:
    /// Throws if another process is writing it.
    BytecodeWriter(std::string path, std::string image_key);
    BytecodeWriter(const BytecodeWriter&) = delete;
    BytecodeWriter& operator=(const BytecodeWriter&) = delete;
    ~BytecodeWriter();

    /// Does nothing if the file is full, or has an intact frame for that place.
    void add(const PycPlace& place, uint32_t replaces, uint32_t mtime, std::string_view pyc);
    /// Gives how many were added. It removes the oldest files of other images if all together have
    /// grown too large.
    size_t publish();

private:
    std::string path_;
    std::string image_key_;
    std::string partial_path_;
    Fd partial_;
    BytecodeFile older_;
    uint32_t end_ = 0;
    size_t added_ = 0;
};

}  // namespace brolga::parallax::fuse

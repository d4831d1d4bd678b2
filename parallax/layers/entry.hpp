#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "parallax/common/convert_settings.hpp"

// What is remembered about each file while its data streams past.
namespace brolga::parallax {

inline constexpr size_t max_name_length = 255;
inline constexpr size_t max_path_length = 4095;
inline constexpr size_t max_depth = 512;

enum class Kind : uint8_t { file, directory, symlink, hard_link, fifo, device, whiteout, opaque };

using Xattrs = std::vector<std::pair<std::string, std::string>>;

/// Only "user." attributes mean anything to an unprivileged owner, and of those some would steer
/// the overlay that the image is mounted under.
bool is_kept_xattr(std::string_view name, std::string_view value);

/// One member of an archive or a tree, as it was read.
struct Header {
    Kind kind = Kind::file;
    std::string path;
    std::string link;
    uint64_t size = 0;
    int64_t mtime = 0;
    uint32_t mode = 0;
    Xattrs xattrs;
};

/// The bytes of one regular file, from its start.
class Content {
public:
    virtual ~Content() = default;
    /// Gives exactly `size` bytes, or throws.
    virtual void read(char* buffer, size_t size) = 0;
    /// Passes over `size` bytes and gives true, if they are known to be zeros without being read.
    virtual bool skip_hole(size_t /*size*/) { return false; }
};

/// Where a file's data is: a piece of a `DataMap`, and for a small file its offset in that piece.
struct Location {
    static constexpr uint32_t nowhere = UINT32_MAX;

    uint32_t piece = nowhere;
    uint32_t offset = 0;
};

/// A `Header` in 40 bytes and its text, because there may be millions.
struct Entry {
    /// The path, the link's target and the packed attributes, one after another.
    const char* text = nullptr;
    uint64_t size = 0;
    Location location;
    uint32_t mtime = 0;
    uint32_t xattrs_size = 0;
    uint16_t path_size = 0;
    uint16_t link_size = 0;
    uint16_t mode = 0;
    Kind kind = Kind::file;

    /// Normalised; for a marker, the path that it acts on.
    std::string_view path() const { return {text, path_size}; }
    std::string_view link() const { return {text + path_size, link_size}; }
    size_t text_size() const { return size_t{path_size} + link_size + xattrs_size; }
    Xattrs xattrs() const;
    bool has_data() const { return kind == Kind::file && size > 0; }
    bool is_stored() const { return location.piece != Location::nowhere; }
};

/// Every header of one layer, hidden ones too, in the archive's order.
struct LayerRecord {
    /// Equal for layers that are known to be the same; empty if nothing is known.
    std::string key;
    std::deque<Entry> entries;
};

/// Makes entries, owns their text, and holds their number and size within the limits.
class Catalog {
public:
    explicit Catalog(const ConvertLimits& limits) : limits_(limits) {}

    /// `header.path` must be normalised.
    Entry make_entry(const Header& header);
    /// Copies `text` for an entry whose other members are already set.
    void adopt(Entry& entry, std::string_view text);
    /// Throws if a file of this size would be past the limit.
    void check_room(std::string_view path, uint64_t size) const;
    const ConvertLimits& limits() const { return limits_; }

private:
    ConvertLimits limits_;
    std::vector<std::string> pages_;
    uint64_t entries_ = 0;
    uint64_t text_bytes_ = 0;
    uint64_t content_bytes_ = 0;
};

/// Throws if `count` is past the limit on entries.
void check_entry_count(uint64_t count, const ConvertLimits& limits);

/// Such as "usr/bin/a", or "" for the root. Refuses a path that climbs out or is past the limits.
std::string normalise_path(std::string_view path);
/// The directory and the name of a normalised path.
std::pair<std::string_view, std::string_view> split_path(std::string_view path);
/// Removes the first component from `path` and gives it.
std::string_view take_component(std::string_view& path);
/// Quoted for a message, and shortened if it is very long.
std::string shown_path(std::string_view path);

}  // namespace brolga::parallax

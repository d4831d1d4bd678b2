#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>

#include "parallax/squashfs/convert_result.hpp"
#include "parallax/squashfs/image_writer.hpp"

namespace brolga::parallax {

/// An image of a tree that is whole already, such as a directory or another SquashFS.
class Snapshot {
public:
    /// What the names of one file share.
    using FileId = std::array<uint64_t, 4>;

    Snapshot(int fd, const ConvertSettings& settings, const ProgressCheck& check_progress);

    /// Each directory before its contents.
    void add(Header& header, Content& content, std::optional<FileId> id);
    /// The two halves of `add`, for data that may prove to be of no use once it has been read.
    Location store(const Header& header, Content& content);
    void add(Header& header, Location location, std::optional<FileId> id);
    /// True if it has been added under another name, so that its data is not needed again.
    bool has(std::optional<FileId> id) const { return id && names_.contains(*id); }

    ConvertResult finish(const std::string& config_json);

private:
    Catalog catalog_;
    std::deque<Entry> entries_;
    std::map<FileId, const Entry*> names_;
    FileTree tree_;
    ImageWriter image_;
    DataWriter writer_;
};

}  // namespace brolga::parallax

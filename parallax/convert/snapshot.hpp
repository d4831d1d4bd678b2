#pragma once

#include <deque>
#include <map>
#include <optional>

#include "parallax/convert/image_writer.hpp"
#include "parallax/image.hpp"

namespace brolga::parallax {

/// An image of a tree that is whole already, such as a directory or another SquashFS.
class Snapshot {
public:
    /// What the names of one file share.
    using FileId = std::pair<uint64_t, uint64_t>;

    Snapshot(int fd, const ConvertSettings& settings, const Pulse& pulse);

    /// Each directory before its contents.
    void add(Header& header, Content& content, std::optional<FileId> id);
    ConvertResult finish(const ImageConfig& config);

private:
    Catalog catalog_;
    std::deque<Entry> entries_;
    std::map<FileId, const Entry*> names_;
    Tree tree_;
    ImageWriter image_;
    DataWriter writer_;
};

}  // namespace brolga::parallax

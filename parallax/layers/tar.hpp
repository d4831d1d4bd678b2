#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "parallax/layers/entry.hpp"

namespace brolga::parallax {

/// Gives a stream's next bytes, which stay valid until the next call; empty only at the end.
using ChunkSource = std::function<std::string_view()>;

/// Reads ustar, GNU and PAX archives, sparse files included, and accepts what Podman accepts.
/// As a `Content`, it gives the data of the member that `next` gave last. Faults are `BadInput`.
class TarReader final : public Content {
public:
    explicit TarReader(ChunkSource source) : source_(std::move(source)) {}

    /// Passes over any unread data and fills in `header`, with its names as they were written.
    /// False at the end of the archive.
    bool next(Header& header);
    /// The bytes that this member has in the archive: for a sparse file, fewer than its size.
    uint64_t stored_size() const { return stored_left_; }

    void read(char* buffer, size_t size) override;
    bool skip_hole(size_t size) override;

private:
    using Block = std::array<char, 512>;
    struct Extensions;
    /// A part of a file that is not a hole.
    struct Span {
        uint64_t offset;
        uint64_t size;
    };

    /// Copies up to `size` bytes, or drops them if `buffer` is null; fewer only at the end.
    uint64_t take(char* buffer, uint64_t size);
    void take_data(char* buffer, uint64_t size);
    bool next_block(Block& block);
    void begin_data(uint64_t size);
    std::string read_extension(const Block& block);
    void read_member(const Block& block, Extensions& extensions, Header& header);
    void read_gnu_sparse_map(const Block& block);
    std::vector<uint64_t> read_inline_sparse_map();
    void check_spans(uint64_t file_size) const;
    void drop_finished_spans();

    ChunkSource source_;
    std::string_view chunk_;
    std::string member_;
    uint64_t stored_left_ = 0;
    uint64_t padding_ = 0;
    std::vector<Span> spans_;
    size_t span_ = 0;
    uint64_t position_ = 0;
};

}  // namespace brolga::parallax

#pragma once

#include "parallax/layers/layer_stream.hpp"
#include "parallax/layers/tar.hpp"

namespace brolga::parallax {

/// How much the layers that have been read so far held, against which a bomb is judged.
struct Expansion {
    uint64_t blob_bytes = 0;
    uint64_t tar_bytes = 0;
};

/// A layer's members, with their paths normalised and their markers recognised.
class LayerReader {
public:
    LayerReader(const Layer& layer, std::unique_ptr<TarStream> stream, const ConvertLimits& limits,
                Expansion earlier, ProgressCheck check_progress);

    /// False at the end of the layer, and only once its digests have been verified.
    bool next(Header& header);
    /// Of the member that `next` gave last.
    Content& content() { return tar_; }
    /// As `TarReader::stored_size`.
    uint64_t stored_size() const { return tar_.stored_size(); }

    uint64_t blob_bytes() const { return stream_->blob_bytes(); }
    /// With this layer's bytes so far.
    Expansion expansion() const;

private:
    std::string_view next_chunk();
    void check(Expansion total) const;
    bool interpret(Header& header) const;

    const Layer& layer_;
    const ConvertLimits& limits_;
    Expansion earlier_;
    uint64_t members_ = 0;
    uint64_t tar_bytes_ = 0;
    ProgressCheck check_progress_;
    std::unique_ptr<TarStream> stream_;
    TarReader tar_{[this] { return next_chunk(); }};
};

}  // namespace brolga::parallax

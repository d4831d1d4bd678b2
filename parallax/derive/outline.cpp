#include "parallax/derive/outline.hpp"

#include <algorithm>

#include "parallax/common/errors.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/layers/layer_reader.hpp"

namespace brolga::parallax {

namespace {

/// What a step starts with. Entries count up from the last.
enum Tag : uint64_t { end_of_layer, bytes, first_entry };

constexpr size_t tar_block = 512;
constexpr size_t max_step_bytes = 256 << 10;

/// Passes an archive on a block at a time, so that its reader is never ahead of it, and records all
/// that it is not told to leave out.
class Recorder final : public TarStream {
public:
    Recorder(const Layer& layer, Encoder& out) : stream_(layer), out_(out) {}

    std::string_view next(const ProgressCheck& check_progress) override {
        if (unread_.empty() && !has_ended_) {
            unread_ = stream_.next(check_progress);
            has_ended_ = unread_.empty();
            hash_.update(unread_);
        }
        const std::string_view part =
            unread_.substr(0, left_out_ > 0 ? left_out_ : tar_block - size_ % tar_block);
        unread_.remove_prefix(part.size());
        size_ += part.size();
        if (left_out_ > 0) {
            left_out_ -= part.size();
        } else if (pending_.append(part).size() >= max_step_bytes) {
            flush();
        }
        return part;
    }
    uint64_t blob_bytes() const override { return stream_.blob_bytes(); }

    void leave_out(size_t entry, uint64_t size) {
        flush();
        out_.number(first_entry + entry);
        left_out_ = size;
    }

    Descriptor finish() {
        flush();
        out_.number(end_of_layer);
        return {.digest = hash_.finish(), .size = size_};
    }

private:
    void flush() {
        if (!pending_.empty()) {
            out_.number(bytes);
            out_.text(pending_);
            pending_.clear();
        }
    }

    LayerStream stream_;
    Encoder& out_;
    Sha256 hash_;
    std::string_view unread_;
    std::string pending_;
    uint64_t size_ = 0;
    uint64_t left_out_ = 0;
    bool has_ended_ = false;
};

}  // namespace

Descriptor write_outline(const Layer& layer, const ConvertLimits& limits, Encoder& out) {
    auto stream = std::make_unique<Recorder>(layer, out);
    Recorder& recorder = *stream;
    LayerReader reader(layer, std::move(stream), limits, {}, throw_if_interrupted);
    Header header;
    for (size_t entry = 0; reader.next(header); ++entry) {
        // The pieces of a sparse file stay in the outline.
        if (header.kind == Kind::file && header.size > 0 && header.size == reader.stored_size()) {
            recorder.leave_out(entry, header.size);
        }
    }
    return recorder.finish();
}

std::optional<OutlineStep> read_step(Decoder& in) {
    const uint64_t tag = in.number();
    if (tag == end_of_layer) {
        return std::nullopt;
    }
    return tag == bytes ? OutlineStep{in.text()} : OutlineStep{.entry = tag - first_entry};
}

}  // namespace brolga::parallax

#include <fmt/core.h>
#include <zstd.h>

#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/convert/layer_index.hpp"

// An index is a checksum of the rest, then records in zstd frames. See docs/internals/storage.md.
namespace brolga::parallax {

namespace {

constexpr size_t checksum_size = 8;
constexpr size_t frame_size = 1 << 20;
/// A frame ends with the record that fills it, and the largest record is an entry's text.
constexpr size_t max_frame_size = 32 << 20;

/// Blocks can only be shared between images that agree in all of this. The number changes with the
/// index's format, and with any change to how a tar header becomes an entry. Under number 1, a
/// layer's files could lie in the fragment blocks of another.
std::string signature(const ConvertSettings& settings) {
    return fmt::format("brolga layer index 2; compressor {}, level {}, data {}, block {}",
                       static_cast<int>(settings.compressor), settings.level,
                       settings.compress_data, settings.block_size);
}

std::string checksum_text(std::string_view frames) {
    return fmt::format("{:08x}", checksum(frames));
}

void require(bool condition) {
    if (!condition) {
        throw BadInput("the layer index is damaged");
    }
}

/// Numbers are LEB128; a text is its length and its bytes. Neither straddles two frames.
class Encoder {
public:
    void number(uint64_t value) {
        if (pending_.size() >= frame_size) {
            end_frame();
        }
        for (; value >= 0x80; value >>= 7) {
            pending_ += static_cast<char>(value | 0x80);
        }
        pending_ += static_cast<char>(value);
    }

    void text(std::string_view value) {
        number(value.size());
        pending_ += value;
    }

    void end_frame() {
        std::string frame(ZSTD_compressBound(pending_.size()), '\0');
        const size_t size =
            ZSTD_compress(frame.data(), frame.size(), pending_.data(), pending_.size(), 1);
        if (ZSTD_isError(size) != 0) {
            throw Error("cannot compress the layer index");
        }
        frames_.append(frame, 0, size);
        pending_.clear();
    }

    std::string finish() {
        end_frame();
        frames_.replace(0, checksum_size,
                        checksum_text(std::string_view(frames_).substr(checksum_size)));
        return std::move(frames_);
    }

private:
    std::string pending_;
    std::string frames_ = std::string(checksum_size, '0');
};

class Decoder {
public:
    explicit Decoder(std::string_view index) {
        require(index.size() > checksum_size);
        frames_ = index.substr(checksum_size);
        require(index.starts_with(checksum_text(frames_)));
    }

    uint64_t number(uint64_t most = INT64_MAX) {
        if (unread_.empty()) {
            next_frame();
        }
        uint64_t value = 0;
        for (int shift = 0;; shift += 7) {
            require(!unread_.empty() && shift < 63);
            const auto byte = static_cast<uint8_t>(unread_.front());
            unread_.remove_prefix(1);
            value |= uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) {
                require(value <= most);
                return value;
            }
        }
    }

    /// Valid until the next call.
    std::string_view text() {
        const uint64_t size = number();
        require(size <= unread_.size());
        const std::string_view value = unread_.substr(0, size);
        unread_.remove_prefix(size);
        return value;
    }

private:
    void next_frame() {
        const size_t length = ZSTD_findFrameCompressedSize(frames_.data(), frames_.size());
        require(ZSTD_isError(length) == 0);
        const auto size = ZSTD_getFrameContentSize(frames_.data(), length);
        require(size <= max_frame_size);
        frame_.resize(size);
        require(ZSTD_decompress(frame_.data(), size, frames_.data(), length) == size);
        frames_.remove_prefix(length);
        unread_ = frame_;
    }

    std::string_view frames_;
    std::string frame_;
    std::string_view unread_;
};

std::vector<std::string> read_keys(Decoder& in, const ConvertSettings& settings) {
    require(in.text() == signature(settings));
    std::vector<std::string> keys;
    for (uint64_t left = in.number(UINT16_MAX); left > 0; --left) {
        keys.emplace_back(in.text());
    }
    return keys;
}

void write_map(Encoder& out, const DataMap& map) {
    out.number(map.pieces.size());
    for (const Piece& piece : map.pieces) {
        out.number(piece.start);
        out.number(piece.checksum);
        out.number(piece.block_count);
        for (uint32_t index = 0; index < piece.block_count; ++index) {
            out.number(map.blocks[piece.first_block + index]);
        }
    }
}

DataMap read_map(Decoder& in, const ConvertSettings& settings) {
    DataMap map;
    const uint64_t max_pieces = 2 * settings.limits.max_entries;
    const uint64_t max_blocks = settings.limits.max_bytes / settings.block_size + max_pieces;
    for (uint64_t left = in.number(max_pieces); left > 0; --left) {
        Piece& piece = map.pieces.emplace_back();
        piece.start = in.number();
        piece.checksum = in.number(UINT32_MAX);
        piece.first_block = map.blocks.size();
        piece.block_count = in.number(max_blocks - map.blocks.size());
        for (uint32_t index = 0; index < piece.block_count; ++index) {
            const uint32_t size =
                map.blocks.emplace_back(in.number(UINT32_MAX)) & ~DataMap::uncompressed;
            require(size <= settings.block_size);
            piece.length += size;
        }
    }
    return map;
}

void write_entry(Encoder& out, const Entry& entry) {
    out.number(static_cast<uint64_t>(entry.kind));
    out.number(entry.mode);
    out.number(entry.mtime);
    out.number(entry.size);
    out.number(entry.is_stored() ? entry.location.piece + 1 : 0);
    out.number(entry.location.offset);
    out.number(entry.path_size);
    out.number(entry.link_size);
    out.text({entry.text, entry.text_size()});
}

/// Its text is still the decoder's.
Entry read_entry(Decoder& in, const DataMap& map, uint32_t block_size) {
    Entry entry;
    entry.kind = static_cast<Kind>(in.number(static_cast<uint64_t>(Kind::opaque)));
    entry.mode = in.number(07777);
    entry.mtime = in.number(UINT32_MAX);
    entry.size = in.number();
    entry.location.piece = in.number(map.pieces.size()) - 1;
    entry.location.offset = in.number(block_size);
    entry.path_size = in.number(max_path_length);
    entry.link_size = in.number(max_path_length);
    const std::string_view text = in.text();
    require(text.size() >= entry.text_size());
    entry.xattrs_size = text.size() - entry.text_size();
    entry.text = text.data();
    require(!entry.is_stored() || map.pieces[entry.location.piece].block_count ==
                                      (entry.size + block_size - 1) / block_size);
    require(entry.path() == normalise_path(entry.path()));
    return entry;
}

}  // namespace

std::string write_index(const std::vector<const LayerRecord*>& layers, const DataMap& map,
                        const ConvertSettings& settings) {
    Encoder out;
    out.text(signature(settings));
    out.number(layers.size());
    for (const LayerRecord* layer : layers) {
        out.text(layer->key);
    }
    out.end_frame();
    write_map(out, map);
    for (const LayerRecord* layer : layers) {
        out.number(layer->entries.size());
        for (const Entry& entry : layer->entries) {
            write_entry(out, entry);
        }
    }
    return out.finish();
}

std::set<std::string> indexed_layers(const std::string& index, const ConvertSettings& settings) {
    try {
        Decoder in(index);
        const std::vector<std::string> keys = read_keys(in, settings);
        return {keys.begin(), keys.end()};
    } catch (const BadInput&) {
        return {};
    }
}

LayerIndex read_index(const std::string& index, const std::set<std::string>& wanted,
                      const ConvertSettings& settings, Catalog& catalog) {
    try {
        Decoder in(index);
        const std::vector<std::string> keys = read_keys(in, settings);
        LayerIndex result{.map = read_map(in, settings)};
        for (const std::string& key : keys) {
            LayerRecord* layer =
                wanted.contains(key) ? &result.layers.emplace_back(LayerRecord{key}) : nullptr;
            for (uint64_t left = in.number(); left > 0; --left) {
                Entry entry = read_entry(in, result.map, settings.block_size);
                if (layer != nullptr) {
                    catalog.adopt(entry, {entry.text, entry.text_size()});
                    layer->entries.push_back(entry);
                }
            }
        }
        return result;
    } catch (const BadInput&) {
        return {};
    }
}

}  // namespace brolga::parallax

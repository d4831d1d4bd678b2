#include <fmt/core.h>

#include "parallax/common/errors.hpp"
#include "parallax/convert/framed.hpp"
#include "parallax/convert/layer_index.hpp"

namespace brolga::parallax {

namespace {

/// Blocks can only be shared between images that agree in all of this. The number changes with the
/// index's format, and with any change to how a tar header becomes an entry. Under number 1, a
/// layer's files could lie in the fragment blocks of another.
std::string signature(const ConvertSettings& settings) {
    return fmt::format("brolga layer index 2; compressor {}, level {}, data {}, block {}",
                       static_cast<int>(settings.compressor), settings.level,
                       settings.compress_data, settings.block_size);
}

void require(bool condition) {
    if (!condition) {
        throw BadInput("the layer index is damaged");
    }
}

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

// The layer index beside a stored image: its frames, and the numbers and texts in them.
#include "parallax/convert/layer_index.hpp"

#include <fmt/core.h>

#include "parallax/common/file_io.hpp"
#include "parallax/convert/framed.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace brolga::fuzz {
namespace {

using namespace parallax;

/// A byte from 0xc0 on is the length of a text, one from 0x80 on a power of two, and any other
/// itself.
std::string encode(std::string_view input, const ConvertSettings& settings) {
    const std::string empty = write_index({}, {}, settings);
    Encoder out;
    out.text(Decoder(empty).text());
    while (!input.empty()) {
        const auto byte = static_cast<uint8_t>(input.front());
        input.remove_prefix(1);
        if (byte >= 0xc0) {
            const std::string_view text = input.substr(0, byte - 0xc0);
            out.text(text);
            input.remove_prefix(text.size());
        } else {
            out.number(byte >= 0x80 ? uint64_t{1} << (byte - 0x80) : byte);
        }
    }
    return out.finish();
}

}  // namespace

void try_input(std::string_view input) {
    const ConvertSettings settings;
    indexed_layers(fmt::format("{:08x}{}", checksum(input), input), settings);

    const std::string index = encode(input, settings);
    Catalog catalog(settings.limits);
    const LayerIndex read = read_index(index, indexed_layers(index, settings), settings, catalog);
    for (const LayerRecord& layer : read.layers) {
        for (const Entry& entry : layer.entries) {
            require(!entry.is_stored() || entry.location.piece < read.map.pieces.size(),
                    "a file's piece exists");
        }
    }
}

}  // namespace brolga::fuzz

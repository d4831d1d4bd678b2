#pragma once

#include <memory>
#include <string_view>

#include "parallax/layers/layer.hpp"
#include "parallax/layers/tar.hpp"

namespace brolga::parallax {

enum class Encoding { plain, gzip, zstd };

/// From a blob's first bytes, as media types are often wrong. Refuses xz and bzip2 by name.
Encoding detect_encoding(std::string_view start);

/// The decompressed bytes of every gzip member or zstd frame in `source`, one after another.
/// `encoding` is not `plain`. Faults are `BadInput`.
std::unique_ptr<ByteStream> make_decoder(Encoding encoding, ChunkSource source);

}  // namespace brolga::parallax

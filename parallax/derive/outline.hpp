#pragma once

#include <functional>
#include <memory>
#include <string>

#include "parallax/common/convert_settings.hpp"
#include "parallax/convert/framed.hpp"
#include "parallax/layers/layer.hpp"
#include "parallax/oci/manifest.hpp"

// A layer's outline is its tar archive without the data of its files. With an image that has that
// data, it gives the archive again byte for byte, so the store need not keep the layer twice.
namespace brolga::parallax {

/// Reads a layer, adds its outline to `out`, and describes it as an uncompressed tar.
Descriptor write_outline(const Layer& layer, const ConvertLimits& limits, Encoder& out);

/// One step of an outline: bytes of the archive, or else the number of the layer's entry whose data
/// comes next.
struct OutlineStep {
    std::string_view bytes;
    std::optional<size_t> entry;
};

/// Nothing at the end of a layer, after which the next one follows.
std::optional<OutlineStep> read_step(Decoder& in);

}  // namespace brolga::parallax

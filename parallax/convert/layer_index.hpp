#pragma once

#include <set>
#include <string>
#include <vector>

#include "parallax/common/channel.hpp"
#include "parallax/layers/entry.hpp"
#include "parallax/squashfs/data_map.hpp"

// The layer index, which says where each layer's files lie in an image.
namespace brolga::parallax {

/// The layers' headers, and the pieces that their locations refer to.
std::string write_index(const std::vector<const LayerRecord*>& layers, const DataMap& map,
                        const ConvertSettings& settings);

/// The keys of the layers in `index`; none if it is damaged or was written with other settings.
std::set<std::string> indexed_layers(const std::string& index, const ConvertSettings& settings);

struct LayerIndex {
    std::vector<LayerRecord> layers;
    DataMap map;
};

/// The layers whose keys are `wanted`, which `indexed_layers` gave. Empty if `index` makes no
/// sense.
LayerIndex read_index(const std::string& index, const std::set<std::string>& wanted,
                      const ConvertSettings& settings, Catalog& catalog);

}  // namespace brolga::parallax

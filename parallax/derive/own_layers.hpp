#pragma once

#include <memory>
#include <string>
#include <vector>

#include "parallax/layers/layer.hpp"
#include "parallax/store/store.hpp"

// The layers of a derived image, put together again from the store.
namespace brolga::parallax {

/// The nearest image that was not derived: the image itself if it was imported, and one with no
/// layers if it was built from nothing. A store has the blobs of none of its layers.
Ancestor imported_ancestor(const StoredImage& image);

/// The uncompressed tar of one of the layers above that ancestor, whose data may be in a base.
/// Reading its end throws unless it has that digest.
std::unique_ptr<ByteStream> open_own_layer(const StoredImage& image, const std::string& diff_id);

/// The layers whose data is in a derived image's own file, oldest first. They need no base.
std::vector<Layer> layers_in_own_file(const StoredImage& image);

}  // namespace brolga::parallax

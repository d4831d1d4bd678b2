#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallax/import/search.hpp"
#include "parallax/oci/image.hpp"
#include "parallax/push/blob.hpp"

// An image as a manifest and blobs again. A store has the documents, but of the layers only those
// that were made here.
namespace brolga::parallax {

struct OutgoingImage {
    /// With a media type.
    Blob manifest;
    Blob config;
    std::vector<Blob> layers;
};

/// With its own digest, and layers that are fetched from its origin once they are opened. Nothing
/// if it goes back to a .sqsh or .sif file. It must not outlive `options`.
std::optional<OutgoingImage> with_original_layers(const StoredImage& image, const Search& search,
                                                  const Options& options);

/// With one new layer, made from the SquashFS, for all that was imported.
OutgoingImage with_new_layer(const StoredImage& image, const Search& search,
                             const Options& options);
OutgoingImage with_new_layer(const Image& file, const Options& options);

/// The same image with OCI's media types, if it has Docker's.
OutgoingImage in_oci_format(OutgoingImage image);

}  // namespace brolga::parallax

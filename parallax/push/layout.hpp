#pragma once

#include "parallax/push/destination.hpp"
#include "parallax/push/outgoing_image.hpp"

// Writing an image in OCI's format to a directory or an archive. Until the last moment, what was
// there stays as it is. Each gives the bytes of layers that it wrote.
namespace brolga::parallax {

/// Throws unless the image can be written there. Only `replace` lets it replace an archive.
void check_local_destination(const Destination& destination, bool replace);

/// Adds the image to a layout, where it takes the place of any other with its name.
uint64_t write_layout(const OutgoingImage& image, const Destination& destination);
uint64_t write_archive(const OutgoingImage& image, const Destination& destination);

}  // namespace brolga::parallax

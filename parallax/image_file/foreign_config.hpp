#pragma once

#include <string>

#include "parallax/oci/image.hpp"
#include "parallax/squashfs/reader.hpp"

namespace brolga::parallax {

/// How to run an image, from wherever Brolga, Apptainer or Enroot would have put that.
/// `sif_oci_config` is the "config" object that a SIF made from an OCI image carries, or empty.
ImageConfig read_config(SquashfsReader& image, const std::string& sif_oci_config);

}  // namespace brolga::parallax

#pragma once

#include <string>

#include "parallax/common/options.hpp"
#include "parallax/squashfs/convert_result.hpp"

namespace brolga::parallax {

/// Writes `source` as one flat SquashFS file, which carries its own configuration.
ConvertResult convert_to_file(const std::string& source, const std::string& path,
                              const Options& options);

}  // namespace brolga::parallax

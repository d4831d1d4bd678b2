#pragma once

#include <string>

#include "parallax/common/options.hpp"
#include "parallax/squashfs/convert_result.hpp"

namespace brolga::parallax {

/// Writes `source` as one flat SquashFS file, which carries its own configuration. `settings`
/// are for that file alone: a repair on the way keeps to the store's.
ConvertResult convert_to_file(const std::string& source, const std::string& path,
                              const Options& options, const ConvertSettings& settings);

}  // namespace brolga::parallax

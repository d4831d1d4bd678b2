#pragma once

#include <string>
#include <vector>

#include "parallax/source/source.hpp"
#include "parallax/trust/signature.hpp"

namespace brolga::parallax {

/// Fetches the kinds of signature that `rule` asks for, for each digest, from a registry's source
/// and from where registries.d points.
FoundSignatures find_signatures(Source& source, const std::vector<std::string>& digests,
                                const Rule& rule, const Variables& variables);

}  // namespace brolga::parallax

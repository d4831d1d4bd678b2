#pragma once

#include <memory>
#include <optional>
#include <string>

#include "parallax/import/search.hpp"
#include "parallax/pull/obtain.hpp"
#include "parallax/store/given_names.hpp"
#include "parallax/store/marks.hpp"

// Getting images for the brolga command; acquire.hpp has the same for jobs.
namespace brolga::parallax {

struct PullMode {
    /// Converts it afresh even if it is stored.
    bool repair = false;
    /// Goes to the registry even if a stored image has been given the same name.
    bool ignore_given = false;
};

/// Like `acquire`, but a file is rewritten into the store, and a store that cannot be written is
/// an error.
Pulled pull(const std::string& source, const Options& options, PullMode mode = {});

/// Repairs the derived image that `source` means, if it has lost a base. Nothing for any other.
std::optional<Pulled> repair_if_needed(const std::string& source, const Options& options);

}  // namespace brolga::parallax

#pragma once

#include <optional>

#include "parallax/oci/image.hpp"
#include "parallax/pull/resolve.hpp"
#include "parallax/sarus/sarus_store.hpp"

// Running the images of Sarus Suite's Parallax stores where they are.
namespace brolga::parallax {

/// The image that such a store has for a query. Brolga's own stores come first, since that is
/// where a newer image of the same name has to go.
std::optional<sarus::SarusImage> find_in_sarus_stores(const Resolution& resolution,
                                                      const Options& options);

/// The same for a job, if the site's rule and the pull policy allow it.
std::optional<Image> find_in_place(const Resolution& resolution, const Options& options);
/// As that, and it must suit this node.
std::optional<Image> acquire_in_place(const Resolution& resolution, const Options& options);

}  // namespace brolga::parallax

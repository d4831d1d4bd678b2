#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallax/import/search.hpp"

// Finding the stored images that share layers with a new one.
namespace brolga::parallax {

/// The stored image with the store's compressor that shares the most lower layers; the newest, of
/// equals. Only those count whose blocks may go into `target`.
std::optional<StoredImage> find_relative(const std::vector<std::string>& diff_ids,
                                         const Store& target, const Search& search,
                                         const Options& options);

/// Lets later images find a stored one.
void enlist_as_relative(const StoredImage& image, const std::vector<std::string>& diff_ids);

}  // namespace brolga::parallax

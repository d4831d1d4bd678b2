#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallax/sarus/sarus_store.hpp"

// What the image subcommands do about Sarus Suite's Parallax stores.
namespace brolga::ctl {

using parallax::sarus::SarusImage;

/// Nothing unless a job would take the image of this name or digest from such a store.
std::optional<SarusImage> find_sarus_image(const std::string& word,
                                           const parallax::Options& options);
/// Throws if it would, for a subcommand that needs one of Brolga's own stores.
void refuse_sarus_image(const std::string& word, const parallax::Options& options);

/// For a name that has just been removed, which a job would now find there.
void warn_if_uncovered(const std::string& word, const parallax::Options& options);

/// Says which store is changed in place of a Parallax store that the user has named.
void explain_import_store(const parallax::Options& options);

}  // namespace brolga::ctl

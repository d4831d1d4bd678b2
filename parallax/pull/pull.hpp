#pragma once

#include <memory>
#include <optional>
#include <string>

#include "parallax/pull/search.hpp"
#include "parallax/store/marks.hpp"

// Getting images for the brolga command; parallax.hpp has the same for jobs.
namespace brolga::parallax {

struct Pulled {
    /// The source's full name, and its index's digest if it has one.
    std::string name;
    std::string digest;
    /// From where it can be imported again.
    std::string origin;
    StoredImage image;
    /// False if it was stored already.
    bool imported = false;
    std::shared_ptr<Hold> hold;
};

struct PullMode {
    /// Converts it afresh even if it is stored.
    bool repair = false;
    /// Goes to the registry even if a stored image has been given the same name.
    bool ignore_given = false;
    /// Looks for SBOMs again if the source is asked about a stored image. `pull` always does.
    bool renew_sboms = false;
};

/// Like `acquire`, but a file is rewritten into the store, and a store that cannot be written is
/// an error.
Pulled pull(const std::string& source, const Options& options, PullMode mode = {});

/// Makes `name` mean this image in `store`, before any registry is asked. Gives the name in full.
std::string give_name(const Store& store, const std::string& name, const std::string& digest,
                      const std::string& origin, const Options& options);
/// The full form of a name that can be given; throws for any other text.
std::string checked_given_name(const std::string& name);

/// Writes `source` as one SquashFS file, which carries its own configuration.
ConvertResult convert_to_file(const std::string& source, const std::string& path,
                              const Options& options);

}  // namespace brolga::parallax

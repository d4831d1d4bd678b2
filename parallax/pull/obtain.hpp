#pragma once

#include <memory>
#include <optional>
#include <string>

#include "parallax/common/errors.hpp"
#include "parallax/import/search.hpp"
#include "parallax/pull/resolve.hpp"
#include "parallax/source/source.hpp"
#include "parallax/store/image_use.hpp"

// Acting on a resolution.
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
    std::shared_ptr<ImageUse> use;
};

/// Begins to use the stored image. Nothing if there is none, or it is being removed.
std::optional<Pulled> use_stored(const Resolution& resolution, const Options& options);

/// Throws if the pull policy forbids asking the source.
void refuse_forbidden_pull(const Resolution& resolution, const Options& options);
/// Throws for a name whose image is not stored, and has no source but the stores.
void refuse_lost_image(const Resolution& resolution);
/// Opens the source, if the pull policy and policy.json allow that.
std::unique_ptr<Source> open_resolved(const Resolution& resolution, const Options& options,
                                      Effort effort);
/// True, with a warning, if the stored image of that name will do while its source is unreachable.
bool falls_back_on_stored(const Resolution& resolution, const Unreachable& error,
                          const Options& options);
/// Notes in `store` where the source's tag points.
void record_name(const Resolution& resolution, const Source& source, const Store& store,
                 const Options& options);

struct ImportMode {
    /// Converts it afresh even if it is stored.
    bool repair = false;
    /// Looks for SBOMs again if the image proves to be stored.
    bool renew_sboms = false;
};

/// Asks the source, and imports its image unless a store has that, once for all who want it. A
/// derived image has no source, and is repaired instead.
Pulled import(Resolution resolution, const Store& store, Search& search, const Options& options,
              ImportMode mode = {});

}  // namespace brolga::parallax

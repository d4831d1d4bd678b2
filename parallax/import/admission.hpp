#pragma once

#include <string>

#include "parallax/import/search.hpp"

// A site's rule that jobs run only its own images, or only those of them that are signed.
namespace brolga::parallax {

/// The site's stores and nothing else: no import, and no question to a registry.
Options site_stores_only(Options options);

/// For a source that those stores do not have.
[[noreturn]] void refuse_foreign_image(const std::string& source, const Options& options);

/// True for the kinds of source that those stores can have.
bool can_be_site_image(const std::string& source);

/// Verifies the signatures that are stored with an image afresh, against the system's policy and
/// keys, with no network. Throws Rejected unless the policy asks for some, and they will do.
void require_verified(const StoredImage& image, const std::string& name);

/// Tells whoever has put an image in a site store if jobs will not be allowed to run it.
void warn_if_unverified(const StoredImage& image, const std::string& name, const Options& options);

}  // namespace brolga::parallax

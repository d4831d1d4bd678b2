#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "parallax/oci/reference.hpp"

// Whether the name in a signature vouches for the name that was asked for.
namespace brolga::parallax {

/// A full name that, unlike a Reference, may have neither a tag nor a digest.
struct Identity {
    std::string repository;
    /// ":TAG", "@DIGEST", both or neither.
    std::string version;

    std::string str() const { return repository + version; }
    bool operator==(const Identity&) const = default;
};

Identity identity_of(const Reference& name);
/// Completes a short name as Docker does. Nothing if it is no name.
std::optional<Identity> parse_identity(std::string_view text);

/// The scopes of policy.json and registries.d that cover a name, the narrowest first.
std::vector<std::string> scopes_of(const Identity& name);

/// A policy's "signedIdentity".
struct IdentityRule {
    enum class Type {
        match_exact,
        match_digest_or_exact,
        match_repository,
        exact_reference,
        exact_repository,
        remap
    };

    Type type = Type::match_digest_or_exact;
    /// For the two exact types.
    Identity expected;
    std::string prefix;
    std::string signed_prefix;

    bool accepts(const Identity& asked, const Identity& signed_as) const;
};

}  // namespace brolga::parallax

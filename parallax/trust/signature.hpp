#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallax/common/errors.hpp"
#include "parallax/trust/policy.hpp"

// Judging signatures against a policy. Nothing here uses the network.
namespace brolga::parallax {

/// What cosign calls the statement "I sign this image".
inline constexpr std::string_view signing_predicate = "https://sigstore.dev/cosign/sign/v1";

/// A signature as it was found. None of it is to be believed yet.
struct Signature {
    /// "gpg", "sigstore" for cosign's classic form, or "bundle".
    std::string format;
    /// The digest under which it was filed: the image's, or that of its index.
    std::string subject;
    /// The OpenPGP message, the signed payload or the bundle.
    std::string content;
    /// For the classic form, in base64.
    std::string detached;
};

struct AcceptedSignature {
    Signature signature;
    /// A GPG key's user, or a Sigstore key's file.
    std::string signer;
    std::string fingerprint;
    /// The name that it gives the image; empty for a bundle that gives none.
    std::string identity;
};

/// All that was found for one image.
struct FoundSignatures {
    std::vector<Signature> signatures;
    /// Where they were sought and what could not be read, in case none will do.
    std::vector<std::string> notes;
};

/// What a GPG or classic Sigstore signature says: containers-signature(5).
struct Claim {
    std::string digest;
    std::string name;
};

Claim parse_claim(std::string_view payload, const std::string& expected_type);

/// Throws Rejected if no signature could satisfy `rule`. `name` is for the message.
void refuse_outright(const Rule& rule, const std::string& name);

/// One signature for each requirement that asks for one. Throws Rejected unless all of `rule`
/// holds for the image that was asked for as `name`.
std::vector<AcceptedSignature> judge(const Rule& rule, const Identity& name,
                                     const FoundSignatures& found);

}  // namespace brolga::parallax

#include "parallax/trust/signature.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/trust/attestation.hpp"
#include "parallax/trust/gpg.hpp"
#include "parallax/trust/public_key.hpp"
#include "parallax/trust/strict_json.hpp"

namespace brolga::parallax {

namespace {

using Type = Requirement::Type;

constexpr size_t max_reasons_shown = 8;

/// What a signature says, once one of the keys has proved to be its maker.
struct Opened {
    Claim claim;
    std::string signer;
    std::string fingerprint;
};

using Opener = std::function<Opened(const Signature&)>;

const PublicKey& maker_of(std::string_view message, const std::vector<std::string>& signatures,
                          const std::vector<PublicKey>& keys) {
    for (const PublicKey& key : keys) {
        for (const std::string& signature : signatures) {
            if (key.has_signed(message, signature)) {
                return key;
            }
        }
    }
    throw Error("it was made by another key, or has been altered");
}

Opened open_classic(const Signature& signature, const std::vector<PublicKey>& keys) {
    const PublicKey& key =
        maker_of(signature.content, {base64_decode(signature.detached).value_or("")}, keys);
    return {parse_claim(signature.content, "cosign container image signature"), key.label(),
            key.fingerprint()};
}

Opened open_bundle(const Signature& signature, const std::vector<PublicKey>& keys) {
    const Envelope envelope = parse_envelope(signature.content);
    const PublicKey& key = maker_of(envelope.signed_bytes(), envelope.signatures, keys);
    const Statement statement = parse_statement(envelope.statement);
    // The same key may well attest that the image failed a scan.
    if (statement.predicate_type != signing_predicate) {
        throw Error("it is no signature but an attestation of type " +
                    quote(statement.predicate_type.substr(0, 100)));
    }
    const Statement::Subject* subject = statement.about(signature.subject);
    return {subject == nullptr ? Claim{} : Claim{subject->digest, subject->name}, key.label(),
            key.fingerprint()};
}

Opener opener_for(const Requirement& requirement) {
    if (requirement.type == Type::gpg) {
        return [ring = std::make_shared<GpgKeyring>(requirement.keys)](const Signature& signature) {
            const GpgKeyring::Message message = ring->open(signature.content);
            return Opened{parse_claim(message.text, "atomic container signature"), message.user,
                          message.fingerprint};
        };
    }
    return [keys = std::vector<PublicKey>(requirement.keys.begin(), requirement.keys.end())](
               const Signature& signature) {
        return (signature.format == "bundle" ? open_bundle : open_classic)(signature, keys);
    };
}

void check_identity(const IdentityRule& rule, const Identity& asked, const std::string& claimed) {
    // cosign's bundles name no image. They count as its classic form does: for the repository.
    const bool expects_other = rule.type == IdentityRule::Type::exact_repository;
    const auto signed_as = claimed.empty()
                               ? Identity{(expects_other ? rule.expected : asked).repository}
                               : parse_identity(claimed);
    if (signed_as && rule.accepts(asked, *signed_as)) {
        return;
    }
    const bool lacks_only_tag = signed_as == Identity{asked.repository};
    throw Error(claimed.empty() ? "it names no image, which \"signedIdentity\" does not accept"
                                : "it is for the name " + quote(claimed.substr(0, 400)) +
                                      ", which \"signedIdentity\" does not accept",
                lacks_only_tag ? "cosign signs no tag, so its signatures need \"signedIdentity\": "
                                 "{\"type\": \"matchRepository\"}"
                               : "");
}

AcceptedSignature satisfy(const Requirement& requirement, const Identity& name,
                          const FoundSignatures& found) {
    const bool wants_gpg = requirement.type == Type::gpg;
    const Opener open = opener_for(requirement);
    std::vector<std::string> reasons;
    std::string hint = "use an image that is signed with that key, or ask whoever keeps the policy";
    for (const Signature& signature : found.signatures) {
        if ((signature.format == "gpg") != wants_gpg) {
            continue;
        }
        throw_if_interrupted();
        try {
            const Opened opened = open(signature);
            if (opened.claim.digest != signature.subject) {
                throw Error("it is for another image");
            }
            check_identity(requirement.identity, name, opened.claim.name);
            return {signature, opened.signer, opened.fingerprint, opened.claim.name};
        } catch (const Error& error) {
            reasons.push_back(fmt::format("signature {} ({}): {}", reasons.size() + 1,
                                          signature.format, error.what()));
            hint = error.hint().empty() ? hint : error.hint();
        }
    }
    const char* outcome = reasons.empty() ? "it has none" : "none of its signatures will do";
    reasons.resize(std::min(reasons.size(), max_reasons_shown));
    reasons.insert(
        reasons.end(), found.notes.begin(),
        found.notes.begin() + std::min<long>(std::ssize(found.notes), max_reasons_shown));
    std::vector<std::string> keys;
    keys.reserve(requirement.keys.size());
    for (const KeySource& key : requirement.keys) {
        keys.push_back(key.label());
    }
    reasons.insert(reasons.begin(),
                   fmt::format("it needs a {} signature by {}, and {}",
                               wants_gpg ? "GPG" : "Sigstore", joined(keys, " or "), outcome));
    throw Error(joined(reasons, "\n  "), hint);
}

std::string rejection(const Rule& rule, const std::string& name) {
    return fmt::format("{} is rejected by {}", quote(name), rule.origin);
}

}  // namespace

Claim parse_claim(std::string_view payload, const std::string& expected_type) {
    const StrictJson document(payload, "its payload");
    const auto root = document.root().only({"critical", "optional"});
    root.at("optional");
    const auto critical = root.at("critical").only({"type", "image", "identity"});
    critical.at("type").choice({expected_type});
    const auto sole = [&](const char* object, const char* key) {
        return critical.at(object).only({key}).at(key).text();
    };
    return {sole("image", "docker-manifest-digest"), sole("identity", "docker-reference")};
}

void refuse_outright(const Rule& rule, const std::string& name) {
    for (const Requirement& requirement : rule.requirements) {
        if (requirement.type == Type::reject) {
            throw Rejected(rejection(rule, name),
                           "use an image that the policy allows, or ask whoever keeps it");
        }
        if (requirement.type == Type::unsupported) {
            throw Rejected(fmt::format("{}: Brolga cannot verify {}", rejection(rule, name),
                                       quote(requirement.feature)),
                           "it verifies \"signedBy\" with GPGKeys, and \"sigstoreSigned\" with a "
                           "public key and no transparency log");
        }
    }
}

std::vector<AcceptedSignature> judge(const Rule& rule, const Identity& name,
                                     const FoundSignatures& found) {
    refuse_outright(rule, name.str());
    std::vector<AcceptedSignature> accepted;
    for (const Requirement& requirement : rule.requirements) {
        try {
            if (requirement.type != Type::accept) {
                accepted.push_back(satisfy(requirement, name, found));
            }
        } catch (const Error& error) {
            throw_if_interrupted();
            throw Rejected(rejection(rule, name.str()) + ": " + error.what(), error.hint());
        }
    }
    return accepted;
}

}  // namespace brolga::parallax

#pragma once

#include <string>
#include <string_view>
#include <vector>

// in-toto statements and the DSSE envelopes around them, which carry both signatures and SBOMs.
namespace brolga::parallax {

inline constexpr std::string_view statement_type = "application/vnd.in-toto+json";
inline constexpr std::string_view envelope_type = "application/vnd.dsse.envelope.v1+json";
/// A version follows.
inline constexpr std::string_view bundle_type = "application/vnd.dev.sigstore.bundle";

struct Envelope {
    std::string statement;
    std::vector<std::string> signatures;

    /// What its signatures are made over.
    std::string signed_bytes() const;
};

/// An envelope by itself, or the one in a Sigstore bundle.
Envelope parse_envelope(std::string_view text);

struct Statement {
    struct Subject {
        std::string name;
        /// "sha256:..."; empty if it has only other kinds.
        std::string digest;
    };

    std::vector<Subject> subjects;
    std::string predicate_type;
    /// Byte for byte.
    std::string predicate;

    const Subject* about(const std::string& digest) const;
};

Statement parse_statement(std::string_view text);

}  // namespace brolga::parallax

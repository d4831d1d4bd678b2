// policy.json, and what a registry offers as a signature's payload or as an SBOM.
#include "parallax/trust/attestation.hpp"
#include "parallax/trust/sbom.hpp"
#include "parallax/trust/signature.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    using namespace parallax;
    static const Identity name{"example.org/a/b", ":1"};
    if (const auto policy = unless_refused([&] { return Policy::parse(input, "policy.json"); })) {
        const Rule& rule = policy->rule(name);
        require(!rule.requirements.empty(), "a policy says something about every image");
        for (const Requirement& requirement : rule.requirements) {
            requirement.identity.accepts(name, name);
        }
    }
    if (const auto claim =
            unless_refused([&] { return parse_claim(input, "atomic container signature"); })) {
        if (const auto signed_as = parse_identity(claim->name)) {
            require(parse_identity(signed_as->str()) == signed_as, "a full name stays the same");
        }
    }
    for (const std::string_view type : {std::string_view(), statement_type, envelope_type}) {
        unless_refused([&] { return unwrap_sbom(std::string(input), type, "sha256:0a"); });
    }
}

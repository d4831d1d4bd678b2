#include "parallax/trust/discovery.hpp"

#include <fmt/core.h>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/source/artifact.hpp"
#include "parallax/trust/attestation.hpp"
#include "parallax/trust/lookaside.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_signatures = 128;
constexpr size_t max_signature_bytes = 1 << 20;
constexpr std::string_view classic_type = "application/vnd.dev.cosign.simplesigning.v1+json";

bool may_be_signature(const Part& part) {
    const bool is_bundle = part.artifact_type.starts_with(bundle_type) ||
                           part.descriptor.media_type.starts_with(bundle_type);
    return (is_bundle &&
            (part.predicate_type.empty() || part.predicate_type == signing_predicate)) ||
           part.artifact_type == "application/vnd.dev.cosign.artifact.sig.v1+json" ||
           part.descriptor.media_type == classic_type;
}

class Finder {
public:
    Finder(Source& source, FoundSignatures& found) : source_(source), found_(found) {}

    void in_lookaside(const std::string& base, const std::string& digest) {
        const std::string directory =
            fmt::format("{}/{}@sha256={}", base.substr(0, base.find_last_not_of('/') + 1),
                        source_.place.value().path, digest_hex(digest));
        for (size_t number = 1;; ++number) {
            const std::string url = fmt::format("{}/signature-{}", directory, number);
            const auto content = url.starts_with("file://")
                                     ? read_file_if_exists(url.substr(7), max_signature_bytes)
                                     : source_.web_file(url, max_signature_bytes);
            if (!content) {
                if (number == 1) {
                    found_.notes.push_back("there is no " + url);
                }
                return;
            }
            count();
            found_.signatures.push_back({"gpg", digest, *content});
        }
    }

    void in_registry(const std::string& digest) {
        noting_damage("the .sig tag", found_.notes,
                      [&] { add(tagged_layers(source_, digest, ".sig"), digest); });
        noting_damage("the referrers", found_.notes, [&] {
            add(referring_layers(source_, digest, may_be_signature, found_.notes), digest);
        });
    }

private:
    void count() {
        if (++count_ > max_signatures) {
            throw Error("the image has more than the limit of 128 signatures");
        }
    }

    void add(const std::vector<Part>& layers, const std::string& digest) {
        for (const Part& layer : layers) {
            count();
            const Descriptor& blob = layer.descriptor;
            noting_damage("the signature " + short_digest(blob.digest), found_.notes, [&] {
                found_.signatures.push_back(
                    {blob.media_type == classic_type ? "sigstore" : "bundle", digest,
                     source_.blob(blob, max_signature_bytes), layer.signature});
            });
        }
    }

    Source& source_;
    FoundSignatures& found_;
    size_t count_ = 0;
};

}  // namespace

FoundSignatures find_signatures(Source& source, const std::vector<std::string>& digests,
                                const Rule& rule, const Variables& variables) {
    const SignaturePlaces places = SignaturePlaces::load(variables);
    // As in Podman, a mirror has its own entry in registries.d.
    const Identity place = identity_of(source.place.value());
    const bool wants_sigstore = rule.has(Requirement::Type::sigstore);
    FoundSignatures found;
    if (wants_sigstore && !places.uses_attachments(place)) {
        found.notes.push_back(fmt::format(
            "the registry was not asked: no file in {} sets \"use-sigstore-attachments: true\" "
            "for {}",
            places.directory(), place.repository));
    }
    for (const std::string& digest : digests) {
        Finder finder(source, found);
        if (rule.has(Requirement::Type::gpg)) {
            noting_damage("the lookaside storage", found.notes,
                          [&] { finder.in_lookaside(places.lookaside(place), digest); });
        }
        if (wants_sigstore && places.uses_attachments(place)) {
            finder.in_registry(digest);
        }
    }
    return found;
}

}  // namespace brolga::parallax

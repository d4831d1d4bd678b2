#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "parallax/source/source.hpp"

// What is kept beside an image: the manifests of signatures, attestations and SBOMs.
namespace brolga::parallax {

/// An entry of an index, or a layer of a manifest.
struct Part {
    Descriptor descriptor;
    std::string artifact_type;
    /// From annotations: the kind of in-toto statement that it holds,
    std::string predicate_type;
    /// cosign's signature over it,
    std::string signature;
    /// and the image that a BuildKit attestation is about.
    std::string describes;
};

/// An index's entries, or a manifest's layers with what the manifest says of them all.
/// Those whose digest is not SHA-256 are left out.
std::vector<Part> parse_parts(std::string_view text);

/// The layers under cosign's tag for a digest, such as "sha256-HEX.sig" for the suffix ".sig".
std::vector<Part> tagged_layers(Source& source, const std::string& digest, const char* suffix);

/// The layers of the manifests that refer to a digest. `may_matter` spares fetching those that an
/// index describes well enough. One that cannot be read adds to `problems`.
std::vector<Part> referring_layers(Source& source, const std::string& digest,
                                   bool (*may_matter)(const Part&),
                                   std::vector<std::string>& problems);

/// Calls `read`. One bad artifact must not hide the others, so its Error only adds to `problems`,
/// unless the registry has stopped answering.
void noting_damage(const std::string& what, std::vector<std::string>& problems,
                   const std::function<void()>& read);

}  // namespace brolga::parallax

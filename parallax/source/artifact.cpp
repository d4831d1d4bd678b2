#include "parallax/source/artifact.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "parallax/common/errors.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_referrers = 128;
constexpr size_t max_artifact_layers = 128;

std::string predicate_type_in(const Json& annotations) {
    for (const char* key :
         {"in-toto.io/predicate-type", "dev.sigstore.bundle.predicateType", "predicateType"}) {
        if (annotations.contains(key)) {
            return text_of(annotations, key).substr(0, 200);
        }
    }
    return {};
}

std::vector<Part> read_parts(const Json& root) {
    const bool is_index = root.contains("manifests");
    const Json& entries = member(root, is_index ? "manifests" : "layers");
    if (!is_index && entries.size() > max_artifact_layers) {
        throw Error("an attached manifest has more than the limit of 128 layers");
    }
    std::string type = text_of(root, "artifactType");
    type = (type.empty() ? text_of(member(root, "config"), "mediaType") : type).substr(0, 200);
    std::vector<Part> parts;
    for (const Json& entry : entries) {
        const Json& annotations = member(entry, "annotations");
        Part part{{text_of(entry, "mediaType"), entry.at("digest"), entry.at("size")},
                  is_index ? text_of(entry, "artifactType") : type,
                  predicate_type_in(annotations),
                  text_of(annotations, "dev.cosignproject.cosign/signature"),
                  text_of(annotations, "vnd.docker.reference.digest")};
        if (part.predicate_type.empty() && !is_index) {
            part.predicate_type = predicate_type_in(member(root, "annotations"));
        }
        if (is_sha256_digest(part.descriptor.digest)) {
            parts.push_back(std::move(part));
        }
    }
    return parts;
}

/// Tools that keep the fallback tag often give the type of the manifest's configuration instead.
bool is_vague(const std::string& type) {
    return type.empty() || type == "application/vnd.oci.empty.v1+json" ||
           type == "application/vnd.oci.image.config.v1+json";
}

}  // namespace

std::vector<Part> parse_parts(std::string_view text) {
    return read_json(text, "an attached manifest", read_parts);
}

std::vector<Part> tagged_layers(Source& source, const std::string& digest, const char* suffix) {
    const auto text = source.tagged("sha256-" + digest_hex(digest) + suffix);
    return text ? parse_parts(*text) : std::vector<Part>();
}

std::vector<Part> referring_layers(Source& source, const std::string& digest,
                                   bool (*may_matter)(const Part&),
                                   std::vector<std::string>& problems) {
    std::vector<std::string> manifests;
    for (const std::string& page : source.referrers(digest)) {
        for (const Part& entry : parse_parts(page)) {
            if (is_vague(entry.artifact_type) || may_matter(entry)) {
                manifests.push_back(entry.descriptor.digest);
            }
        }
    }
    if (manifests.size() > max_referrers) {
        throw Error("the image has more than the limit of 128 referrers");
    }
    std::vector<Part> layers;
    for (const std::string& manifest : manifests) {
        noting_damage("the referrer " + short_digest(manifest), problems, [&] {
            const std::vector<Part> parts = parse_parts(source.manifest(manifest));
            std::copy_if(parts.begin(), parts.end(), std::back_inserter(layers), may_matter);
        });
    }
    return layers;
}

void noting_damage(const std::string& what, std::vector<std::string>& problems,
                   const std::function<void()>& read) {
    try {
        read();
    } catch (const Cancelled&) {
        throw;
    } catch (const Unreachable&) {
        throw;
    } catch (const Error& error) {
        problems.push_back(fmt::format("cannot use {}: {}", what, error.what()));
    }
}

}  // namespace brolga::parallax

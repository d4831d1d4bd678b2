#include "parallax/trust/sbom.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/json_walk.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/source/archive.hpp"
#include "parallax/source/artifact.hpp"
#include "parallax/trust/attestation.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t max_problems = 8;

/// Media types and predicate types come in many spellings, but all have the format's name in them.
bool names_sbom(std::string_view type) {
    return type.find("spdx") != npos || type.find("cyclonedx") != npos ||
           type.find("syft") != npos || type.find("sbom") != npos;
}

bool is_wrapper(std::string_view type) {
    return type == statement_type || type == envelope_type || type.starts_with(bundle_type);
}

bool may_be_sbom(const Part& part) {
    const std::string& type = part.descriptor.media_type;
    return is_wrapper(type) || is_wrapper(part.artifact_type)
               ? part.predicate_type.empty() || names_sbom(part.predicate_type)
               : names_sbom(type) || names_sbom(part.artifact_type);
}

/// By its contents, as labels are often wrong.
std::string format_of(std::string_view document) {
    const std::string_view start =
        trim(document.substr(document.starts_with("\xef\xbb\xbf") ? 3 : 0));
    if (start.starts_with('{')) {
        std::string format = "json";
        walk_json(document, "its document", RepeatedKeys::allow, [&](const JsonValue& value) {
            const std::string_view key = value.path.size() == 1 ? value.path[0].c_str() : "";
            format = key == "spdxVersion" ? "spdx-json"
                     : key == "bomFormat" ? "cyclonedx-json"
                     : key == "artifacts" ? "syft-json"
                                          : std::move(format);
        });
        return format;
    }
    const std::string_view head = start.substr(0, 64 << 10);
    if (head.starts_with('<') && head.find("cyclonedx.org") != npos) {
        return "cyclonedx-xml";
    }
    for (const auto& [mark, format] : {std::pair("SPDXVersion:", "spdx-tag-value"),
                                       {"spdxVersion:", "spdx-yaml"},
                                       {"spdx.org/rdf", "spdx-rdf"}}) {
        if (document.find(mark) != npos) {
            return format;
        }
    }
    throw Error("it is neither JSON, SPDX nor CycloneDX");
}

/// Thrown for an attestation of something else, which is no fault.
struct NotAnSbom : Error {
    NotAnSbom() : Error("it attests something other than an SBOM") {}
};

class Collector {
public:
    /// `read` gives the document.
    void add(const std::string& label, const char* found_in, const std::function<Sbom()>& read) {
        if (++tried_ > 4 * max_sboms || sboms.list.size() == max_sboms ||
            bytes_ >= 2 * max_sbom_bytes) {
            throw Error("the image has more than the limit of 16 SBOMs, or of 128 MiB in all");
        }
        noting_damage(label, sboms.problems, [&] {
            try {
                Sbom sbom = read();
                sbom.found_in = found_in;
                if (std::none_of(sboms.list.begin(), sboms.list.end(),
                                 [&](const Sbom& each) { return each.digest == sbom.digest; })) {
                    bytes_ += sbom.size;
                    sboms.list.push_back(std::move(sbom));
                }
            } catch (const NotAnSbom&) {
                return;
            }
        });
    }

    void add_layers(Source& source, const std::vector<Part>& layers, const std::string& subject,
                    const char* found_in) {
        for (const Part& layer : layers) {
            const Descriptor& blob = layer.descriptor;
            if (may_be_sbom(layer)) {
                add("the SBOM " + short_digest(blob.digest), found_in, [&] {
                    return unwrap_sbom(source.blob(blob, max_sbom_bytes), blob.media_type, subject);
                });
            }
        }
    }

    /// Runs `search`, and turns whatever ends it into a problem.
    Sboms gather(const std::function<void()>& search) {
        try {
            search();
        } catch (const Cancelled&) {
            throw;
        } catch (const Error& error) {
            sboms.problems.insert(sboms.problems.begin(),
                                  fmt::format("cannot look for SBOMs: {}", error.what()));
        }
        sboms.problems.resize(std::min(sboms.problems.size(), max_problems));
        return std::move(sboms);
    }

    Sboms sboms;

private:
    size_t tried_ = 0;
    uint64_t bytes_ = 0;
};

void add_buildkit(Collector& collector, Source& source, const std::string& digest,
                  const std::string& index) {
    for (const Part& entry : parse_parts(index)) {
        if (entry.describes == digest) {
            noting_damage("BuildKit's attestations", collector.sboms.problems, [&] {
                collector.add_layers(source, parse_parts(source.manifest(entry.descriptor.digest)),
                                     digest, "buildkit");
            });
            return;
        }
    }
}

void add_attached(Collector& collector, Source& source, const std::string& digest) {
    std::vector<std::string>& problems = collector.sboms.problems;
    noting_damage("the referrers", problems, [&] {
        collector.add_layers(source, referring_layers(source, digest, may_be_sbom, problems),
                             digest, "referrer");
    });
    for (const char* suffix : {".att", ".sbom"}) {
        noting_damage(fmt::format("the {} tag", suffix), problems, [&] {
            collector.add_layers(source, tagged_layers(source, digest, suffix), digest, "cosign");
        });
    }
}

}  // namespace

Sbom unwrap_sbom(std::string text, std::string_view type, const std::string& subject) {
    if (is_wrapper(type)) {
        if (type != statement_type) {
            text = parse_envelope(text).statement;
        }
        Statement statement = parse_statement(text);
        if (!names_sbom(statement.predicate_type)) {
            throw NotAnSbom();
        }
        // BuildKit names no subject when it writes an image that has no name.
        if (!statement.subjects.empty() && statement.about(subject) == nullptr) {
            throw Error("it describes another image");
        }
        text = std::move(statement.predicate);
    }
    return {format_of(text), "", sha256_digest(text), text.size(), std::move(text)};
}

Sboms find_sboms(Source& source, const std::string& digest,
                 const std::map<std::string, std::string>& indexes) {
    if (source.file) {
        return sboms_in_file(source.file->path);
    }
    source.hurry();
    Collector collector;
    return collector.gather([&] {
        for (const auto& index : indexes) {
            add_buildkit(collector, source, digest, index.second);
        }
        add_attached(collector, source, digest);
        if (source.digest != digest) {
            add_attached(collector, source, source.digest);
        }
    });
}

Sboms sboms_in_file(const std::string& path) {
    Collector collector;
    return collector.gather([&] {
        for (const auto& range : sif_sboms(path)) {
            collector.add("an SBOM in " + quote(path), "sif", [&] {
                return unwrap_sbom(Extent{path, range.first, range.second}.read(max_sbom_bytes), "",
                                   "");
            });
        }
    });
}

}  // namespace brolga::parallax

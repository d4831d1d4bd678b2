#include "parallax/push/destination.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

Destination parse_destination(const std::string& text) {
    using Kind = SourceName::Kind;
    const SourceName parsed = parse_source(text);
    const Reference& reference = parsed.reference;
    // A short name is not completed: a slip would publish the image on Docker Hub.
    if (parsed.kind == Kind::registry && !reference.host.empty() && reference.digest.empty()) {
        return {.reference = reference};
    }
    // The file need not exist yet, so its path ends at the first colon, as it does for Podman.
    const std::string rest = text.substr(text.find(':') + 1);
    const size_t colon = std::min(rest.find(':'), rest.size());
    if (colon == 0 || (parsed.kind != Kind::oci_directory && parsed.kind != Kind::oci_archive &&
                       parsed.kind != Kind::docker_archive)) {
        throw UsageError("cannot push to " + quote(text),
                         "write REGISTRY/NAME:TAG, oci:DIR, oci-archive:FILE or "
                         "docker-archive:FILE; \"brolga convert\" writes a SquashFS file");
    }
    Destination destination{.kind = parsed.kind, .path = rest.substr(0, colon)};
    if (const std::string name = rest.substr(std::min(colon + 1, rest.size())); !name.empty()) {
        // In a layout, a name is usually a bare tag, which may have capitals.
        const bool is_tag =
            parsed.kind != Kind::docker_archive && name.find_first_of(":/") == std::string::npos;
        const Reference checked = parse_reference(is_tag ? "image:" + name : name);
        if (!checked.digest.empty()) {
            throw UsageError(quote(name) + " cannot be given to an image", "leave the digest out");
        }
        destination.name = parsed.kind == Kind::docker_archive ? checked.str() : name;
    }
    return destination;
}

}  // namespace brolga::parallax

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "parallax/oci/manifest.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/pull/acquire.hpp"

namespace brolga::parallax {

/// An image that has been found where it comes from, ready to be read.
class Source {
public:
    virtual ~Source() = default;

    /// The full name under which stores keep it.
    std::string name;
    /// Of its index if it has one, else of its manifest.
    std::string digest;

    /// For an image in a registry: where it was found, which may be a mirror.
    std::optional<Reference> place;

    /// A manifest or index, checked against `wanted`.
    std::string manifest(const std::string& wanted);
    /// A configuration, checked against its digest.
    std::string config(const Descriptor& descriptor) {
        return blob(descriptor, max_document_bytes);
    }
    /// The same for any blob of at most `limit` bytes.
    std::string blob(const Descriptor& descriptor, size_t limit);

    /// The manifest under another tag of the same repository.
    virtual std::optional<std::string> tagged(const std::string& /*tag*/) { return std::nullopt; }
    /// The indexes that list what refers to `subject`.
    virtual std::vector<std::string> referrers(const std::string& /*subject*/) { return {}; }
    /// A file on a web server, which is reached as the registry is, but with no login.
    virtual std::optional<std::string> web_file(const std::string& /*url*/, size_t /*limit*/) {
        return std::nullopt;
    }
    /// From now on, what is read is not worth waiting long for.
    virtual void hurry() {}

    /// Says which layers will be opened, in order. They may be spooled in `scratch_directory`.
    virtual void expect(const std::vector<Descriptor>& /*layers*/,
                        const std::string& /*scratch_directory*/) {}
    virtual std::unique_ptr<ByteStream> open(const Descriptor& layer) = 0;
    /// Set if the source is a .sqsh or .sif file, which has no layers to convert.
    std::optional<Image> file;

protected:
    virtual std::string read_manifest(const std::string& wanted) = 0;
    virtual std::string read_blob(const std::string& wanted, size_t limit) = 0;
};

/// How hard to try a registry.
enum class Effort {
    /// Once, within `registry_timeout`: somebody is waiting for a prompt.
    quick,
    /// With retries, within `import_timeout`.
    patient
};

/// Finds what `name` means now, or the image with `pinned_digest` in the same place.
std::unique_ptr<Source> open_source(const SourceName& name, const std::string& pinned_digest,
                                    const Options& options, Effort effort);

/// The path that exists and the name after it, from "PATH[:NAME]". A path may hold colons too.
std::pair<std::string, std::string> split_location(const std::string& location);

/// "containers-storage:ID" for an image in this node's Podman storage; empty if it has none.
std::string podman_image_source(const std::string& image, const Options& options);

}  // namespace brolga::parallax

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "parallax/layers/layer.hpp"
#include "parallax/oci/image.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/oci/reference.hpp"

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

}  // namespace brolga::parallax

#include "parallax/source/local_source.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/source/archive.hpp"

namespace brolga::parallax {

namespace {

/// A source on disk. Its parts are in an OCI layout, unless they are listed here.
class LocalSource : public Source {
public:
    std::optional<FileSet> files;
    std::map<std::string, std::string> documents;
    std::map<std::string, Extent> layers;
    /// Holds the files, if they are a temporary copy.
    std::unique_ptr<TemporaryDirectory> copy;

    std::unique_ptr<ByteStream> open(const Descriptor& layer) override {
        const Extent blob = layers.contains(layer.digest) ? layers[layer.digest] : at(layer.digest);
        return open_file_stream(blob.path, blob.offset, blob.size);
    }

    Descriptor add_document(const std::string& text) {
        Descriptor descriptor{.digest = sha256_digest(text), .size = text.size()};
        documents[descriptor.digest] = text;
        return descriptor;
    }

    bool has(const std::string& wanted) const {
        return documents.contains(wanted) || (files && files->find(blob_name(wanted)));
    }

private:
    static std::string blob_name(const std::string& wanted) {
        return "blobs/sha256/" + digest_hex(wanted);
    }
    Extent at(const std::string& wanted) const { return files.value().at(blob_name(wanted)); }
    std::string read_manifest(const std::string& wanted) override {
        return read_blob(wanted, max_document_bytes);
    }
    std::string read_blob(const std::string& wanted, size_t limit) override {
        return documents.contains(wanted) ? documents[wanted] : at(wanted).read(limit);
    }
};

/// True if two names are equal, or are spellings of one reference.
bool same_name(const std::string& a, const std::string& b) {
    const auto full = [](const std::string& name) {
        const Reference reference = parse_reference(name);
        const bool implied = reference.host.empty() || reference.host == "localhost";
        return (implied ? reference.on_host("docker.io") : reference).str();
    };
    try {
        return a == b || full(a) == full(b);
    } catch (const Error&) {
        return false;
    }
}

/// The one of `images` that has the name `wanted`, or the only one if that is empty.
template <typename Named>
const Named& pick(const std::vector<Named>& images, const std::string& wanted,
                  const std::string& path) {
    if (wanted.empty() && images.size() == 1) {
        return images[0];
    }
    std::vector<std::string> known;
    for (const Named& image : images) {
        for (const std::string& name : image.names) {
            if (same_name(name, wanted)) {
                return image;
            }
            known.push_back(quote(name));
        }
    }
    const std::string hint =
        known.empty() ? "" : "after the path, add a colon and one of " + joined(known, ", ");
    if (wanted.empty() && !images.empty()) {
        throw Error(quote(path) + " holds several images", hint);
    }
    throw ImageNotFound(quote(path) + " has no image" + (wanted.empty() ? "" : " " + quote(wanted)),
                        hint);
}

void read_layout(LocalSource& source, const FileSet& files, const std::string& wanted) {
    const std::string text = files.at("index.json").read(max_document_bytes);
    const std::vector<Descriptor> entries = parse_manifest(text).manifests;
    const auto is_variant = [&](const Descriptor& entry) {
        return entry.platform && entry.names == entries[0].names;
    };
    const bool is_one_image = wanted.empty() && entries.size() > 1 &&
                              std::all_of(entries.begin(), entries.end(), is_variant);
    source.digest = is_one_image ? source.add_document(text).digest
                                 : pick(entries, wanted, files.path()).digest;
}

void read_saved(LocalSource& source, const FileSet& files, const std::string& wanted) {
    const auto images = parse_saved_images(files.at("manifest.json").read(max_document_bytes));
    const SavedImage& image = pick(images, wanted, files.path());
    const std::string config = files.at(image.config).read(max_document_bytes);
    const std::vector<std::string> diff_ids = summarise_config(config).diff_ids;
    std::vector<Descriptor> layers;
    for (const std::string& name : image.layers) {
        const Extent layer = files.at(name);
        const std::string magic =
            Extent{layer.path, layer.offset, std::min<uint64_t>(layer.size, 4)}.read(4);
        // The format states no digests, but a plain layer's is its diff ID.
        const bool plain = !magic.starts_with("\x1f\x8b") && magic != "\x28\xb5\x2f\xfd" &&
                           layers.size() < diff_ids.size();
        layers.push_back(
            {.digest = plain ? diff_ids[layers.size()] : layer.digest(), .size = layer.size});
        source.layers[layers.back().digest] = layer;
    }
    source.digest = source.add_document(manifest_json(source.add_document(config), layers)).digest;
}

void read_path(LocalSource& source, const SourceName& name) {
    const auto [path, wanted] = split_location(name.location);
    const FileSet& files = source.files.emplace(path);
    const bool saved = name.kind == SourceName::Kind::docker_archive
                           ? files.find("manifest.json") || !files.find("index.json")
                           : files.find("manifest.json") && !files.find("index.json");
    (saved ? read_saved : read_layout)(source, files, wanted);
}

void read_podman(LocalSource& source, const std::string& image, const Options& options,
                 const std::string& copy_directory) {
    source.copy = std::make_unique<TemporaryDirectory>(copy_directory);
    const std::string directory = source.copy->path() + "/image";
    log::info("copying " + quote(image) + " out of Podman's storage");
    const Output saved = run({.argv = {options.podman, "save", "--quiet", "--format=oci-dir",
                                       "--uncompressed", "--output", directory, "--", image},
                              .env = options.variables,
                              .die_with_parent = true},
                             Deadline::after(options.import_timeout));
    throw_if_interrupted();
    if (saved.status != 0) {
        const std::string message =
            fmt::format("Podman cannot give {}: {}", quote(image), trim(saved.err));
        if (saved.err.find("image not known") != std::string::npos) {
            throw ImageNotFound(message, "see \"podman images\" on the node that built it");
        }
        throw Error(message);
    }
    read_layout(source, source.files.emplace(directory), "");
}

void read_image_file(LocalSource& source, const std::string& path) {
    const Image& image = source.file.emplace(open_image_file(path));
    const Extent whole{path, 0, std::filesystem::file_size(path)};
    const Descriptor layer{image_file_layer_type, whole.digest(), whole.size};
    const Descriptor config =
        source.add_document(with_diff_id(image_config_json(image.config), layer.digest));
    source.digest = source.add_document(manifest_json(config, {layer})).digest;
}

}  // namespace

std::pair<std::string, std::string> split_location(const std::string& location) {
    size_t end = location.size();
    while (end != std::string::npos && access(location.substr(0, end).c_str(), F_OK) != 0) {
        if (errno == EACCES) {
            throw SystemError("cannot open " + quote(location.substr(0, end)));
        }
        end = location.rfind(':', end - 1);
    }
    if (end == std::string::npos) {
        throw ImageNotFound(quote(location) + " does not exist");
    }
    return {location.substr(0, end), location.substr(std::min(end + 1, location.size()))};
}

std::string podman_image_source(const std::string& image, const Options& options) {
    const Output answer =
        run({.argv = {options.podman, "image", "inspect", "--format={{.Id}}", "--", image},
             .env = options.variables},
            Deadline::after(std::chrono::minutes(1)));
    return answer.status == 0 ? fmt::format("containers-storage:{}", trim(answer.out)) : "";
}

std::unique_ptr<Source> open_local_source(const SourceName& name, const std::string& pinned_digest,
                                          const Options& options,
                                          const std::string& copy_directory) {
    using Kind = SourceName::Kind;
    auto source = std::make_unique<LocalSource>();
    source->name = name.str();
    if (name.kind == Kind::file) {
        read_image_file(*source, name.location);
    } else if (name.kind == Kind::podman) {
        read_podman(*source, name.location, options, copy_directory);
    } else {
        read_path(*source, name);
    }
    if (!pinned_digest.empty()) {
        if (!source->has(pinned_digest)) {
            throw ImageNotFound(
                fmt::format("{} no longer holds the image {}", quote(source->name), pinned_digest),
                "it has changed since the job was submitted; submit the job again");
        }
        source->digest = pinned_digest;
    }
    return source;
}

}  // namespace brolga::parallax

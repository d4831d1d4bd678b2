#include "parallax/push/layout.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/atomic_file.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/json.hpp"

namespace brolga::parallax {

namespace {

constexpr const char* layout_version = R"({"imageLayoutVersion":"1.0.0"})";
constexpr const char* name_annotation = "org.opencontainers.image.ref.name";

std::string path_of(const Blob& blob) {
    return "blobs/sha256/" + digest_hex(blob.descriptor.digest);
}

std::string index_with(const Blob& manifest, const std::string& wanted_name,
                       const std::optional<std::string>& old, const std::string& path) {
    const std::string name = wanted_name.empty() ? "latest" : wanted_name;
    return read_json(old.value_or(R"({"schemaVersion":2})"), quote(path), [&](Json root) {
        Json entries = Json::array();
        for (const Json& entry : member(root, "manifests")) {
            if (text_of(member(entry, "annotations"), name_annotation) != name) {
                entries.push_back(entry);
            }
        }
        entries.push_back({{"mediaType", manifest.descriptor.media_type},
                           {"digest", manifest.descriptor.digest},
                           {"size", manifest.descriptor.size},
                           {"annotations", {{name_annotation, name}}}});
        root["manifests"] = entries;
        return root.dump();
    });
}

/// What `docker load` reads.
std::string docker_index(const OutgoingImage& image, const std::string& name) {
    Json entry{{"Config", path_of(image.config)},
               {"RepoTags", name.empty() ? Json::array() : Json::array({name})},
               {"Layers", Json::array()}};
    for (const Blob& layer : image.layers) {
        entry["Layers"].push_back(path_of(layer));
    }
    return Json::array({entry}).dump();
}

}  // namespace

void check_local_destination(const Destination& destination, bool replace) {
    const std::string& path = destination.path;
    if (destination.kind == SourceName::Kind::oci_directory) {
        // A hidden file may be all that a killed push has left.
        const std::vector<std::string> names = list_directory(path);
        if (!status_of(path + "/oci-layout") &&
            std::any_of(names.begin(), names.end(),
                        [](const std::string& name) { return !name.starts_with('.'); })) {
            throw Error(quote(path) + " has files, and is not an OCI layout",
                        "name a new directory");
        }
    } else if (const auto status = status_of(path); status && !S_ISREG(status->st_mode)) {
        throw Error(quote(path) + " is not a regular file", "name a new file");
    } else if (status && !replace) {
        throw Error(quote(path) + " exists", "replace it with --force");
    }
}

uint64_t write_layout(const OutgoingImage& image, const Destination& destination) {
    const std::string directory = destination.path + "/";
    const auto make = [](const std::string& path) {
        if (std::error_code failure;
            !std::filesystem::create_directories(path, failure) && failure) {
            throw SystemError("cannot make the directory " + quote(path), failure.value());
        }
    };
    make(destination.path);
    if (!status_of(directory + "oci-layout")) {
        write_file_atomically(directory + "oci-layout", layout_version);
    }
    make(directory + "blobs/sha256");
    const auto add = [&](const Blob& blob) -> uint64_t {
        const std::string path = directory + path_of(blob);
        if (const auto status = status_of(path);
            status && static_cast<uint64_t>(status->st_size) == blob.descriptor.size) {
            return 0;
        }
        AtomicFile file(path);
        BlobReader(blob).copy_to(
            [&](std::string_view data) { write_all(file.fd(), data, quote(path)); });
        file.commit();
        return blob.descriptor.size;
    };
    uint64_t bytes = 0;
    for (const Blob& layer : image.layers) {
        bytes += add(layer);
    }
    add(image.config);
    add(image.manifest);

    // Where the filesystem has locks, two pushes at once both get their entry.
    const Fd lock = open_file(directory, O_RDONLY | O_DIRECTORY);
    flock(lock.get(), LOCK_EX);
    const std::string index = directory + "index.json";
    throw_if_interrupted();
    write_file_atomically(index, index_with(image.manifest, destination.name,
                                            read_file_if_exists(index, max_document_bytes), index));
    return bytes;
}

uint64_t write_archive(const OutgoingImage& image, const Destination& destination) {
    // A file that was kept from others stays so.
    const auto replaced = status_of(destination.path);
    AtomicFile file(destination.path, replaced ? replaced->st_mode & 0666 : 0666);
    TarWriter tar(
        [&](std::string_view data) { write_all(file.fd(), data, quote(destination.path)); });
    std::set<std::string> written;
    const auto add = [&](const std::string& path, const Blob& blob) -> uint64_t {
        if (!written.insert(path).second) {
            return 0;
        }
        BlobReader content(blob);
        tar.add({.path = path, .size = blob.descriptor.size, .mode = 0644}, content);
        return blob.descriptor.size;
    };
    add("oci-layout", blob_of_text(layout_version));
    add("index.json", blob_of_text(index_with(image.manifest, destination.name, {}, "index.json")));
    if (destination.kind == SourceName::Kind::docker_archive) {
        add("manifest.json", blob_of_text(docker_index(image, destination.name)));
    }
    add(path_of(image.manifest), image.manifest);
    add(path_of(image.config), image.config);
    uint64_t bytes = 0;
    for (const Blob& layer : image.layers) {
        bytes += add(path_of(layer), layer);
    }
    tar.finish();
    throw_if_interrupted();
    file.commit();
    return bytes;
}

}  // namespace brolga::parallax

#include "parallax/push/push.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/pull/in_place.hpp"
#include "parallax/pull/pull.hpp"
#include "parallax/push/layout.hpp"
#include "parallax/registry/repository_writer.hpp"
#include "parallax/store/image_use.hpp"

namespace brolga::parallax {

namespace {

uint64_t send_to_registry(const OutgoingImage& image, const Reference& name,
                          const Options& options) {
    RepositoryWriter repository(name, options);
    const auto add = [&](const Blob& blob) -> uint64_t {
        if (repository.has(blob.descriptor)) {
            return 0;
        }
        for (const Reference& other : blob.repositories) {
            if (other.host == name.host && other.path != name.path &&
                repository.mount(blob.descriptor, other.path)) {
                return 0;
            }
        }
        BlobReader reader(blob);
        repository.upload(blob.descriptor, std::bind_front(&BlobReader::read_at, &reader));
        return blob.descriptor.size;
    };
    uint64_t bytes = 0;
    for (const Blob& layer : image.layers) {
        bytes += add(layer);
    }
    add(image.config);
    std::string manifest;
    BlobReader(image.manifest).copy_to([&](std::string_view data) { manifest += data; });
    repository.tag(manifest, image.manifest.descriptor.media_type);
    return bytes;
}

Pushed send(OutgoingImage image, const Destination& destination, const Options& options) {
    Pushed pushed;
    if (destination.kind == SourceName::Kind::registry) {
        pushed.bytes_sent = send_to_registry(image, destination.reference, options);
    } else {
        image = in_oci_format(std::move(image));
        const bool is_layout = destination.kind == SourceName::Kind::oci_directory;
        pushed.bytes_sent = (is_layout ? write_layout : write_archive)(image, destination);
    }
    pushed.digest = image.manifest.descriptor.digest;
    for (const Blob& layer : image.layers) {
        pushed.bytes += layer.descriptor.size;
    }
    return pushed;
}

}  // namespace

Pushed push(const std::string& image, Destination destination, const Options& options,
            bool replace) {
    if (destination.kind != SourceName::Kind::registry) {
        check_local_destination(destination, replace);
    }
    const auto repaired = repair_if_needed(image, options);
    const Search search(options);
    const SourceName name = search.interpret(image, "");
    if (name.kind == SourceName::Kind::file) {
        return send(with_new_layer(open_image_file(name.location), options), destination, options);
    }
    const Resolution found = resolve({name}, search, options);
    if (const auto in_place = find_in_sarus_stores(found, options)) {
        return send(with_new_layer(open_image_file(in_place->path), options), destination, options);
    }
    const auto stored =
        found.stored || !found.named || !found.digest.empty() ? found.stored : found.named->image;
    const auto use = stored ? ImageUse::begin(*stored, options) : nullptr;
    if (!use) {
        refuse_lost_image(found);
        throw ImageNotFound(
            fmt::format("no store has {} for {}", quote(image), search.platform().str()),
            "see \"brolga images\", or import it first with \"brolga pull\"");
    }
    if (destination.name.empty() && name.kind == SourceName::Kind::registry &&
        name.reference.digest.empty() && found.name.find('#') == std::string::npos) {
        destination.name = found.name;
    }
    try {
        if (auto original = with_original_layers(*stored, search, options)) {
            return send(std::move(*original), destination, options);
        }
    } catch (const OriginLost& lost) {
        log::warn(fmt::format(
            "the layers from which {} was imported cannot be had, so they are sent as one new "
            "layer, in which root owns every file: {}",
            quote(image), lost.what()));
    }
    return send(with_new_layer(*stored, search, options), destination, options);
}

}  // namespace brolga::parallax

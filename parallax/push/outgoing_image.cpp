#include "parallax/push/outgoing_image.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/json.hpp"
#include "parallax/derive/own_layers.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/image_file/live_file.hpp"
#include "parallax/import/open_source.hpp"
#include "parallax/oci/image_config.hpp"
#include "parallax/squashfs/reader.hpp"
#include "parallax/store/image_use.hpp"

namespace brolga::parallax {

namespace {

constexpr const char* oci_manifest_type = "application/vnd.oci.image.manifest.v1+json";
constexpr const char* docker_manifest_type = "application/vnd.docker.distribution.manifest.v2+json";

/// The places from which an image has been imported, of which the first that answers is read.
class Origin {
public:
    Origin(const Ancestor& ancestor, const Search& search, const Options& options)
        : digest_(ancestor.digest), options_(options) {
        add(ancestor.origin);
        for (const Store& store : search.stores()) {
            for (const NameRecord& name : store.names()) {
                const std::vector<std::string> images = store.manifests_of(name.digest);
                if (std::count(images.begin(), images.end(), digest_) > 0) {
                    add(name.origin);
                }
            }
        }
    }

    std::vector<Reference> repositories() const {
        std::vector<Reference> found;
        for (const SourceName& place : places_) {
            if (place.kind == SourceName::Kind::registry) {
                found.push_back(place.reference);
            }
        }
        return found;
    }

    std::unique_ptr<ByteStream> open(const Descriptor& layer) {
        std::string problem = "no store says where they came from";
        for (auto place = places_.begin(); !source_ && place != places_.end(); ++place) {
            try {
                source_ = open_source(*place, digest_, options_, Effort::patient);
            } catch (const Error& error) {
                throw_if_interrupted();
                problem = error.what();
            }
        }
        if (!source_) {
            throw Error(problem);
        }
        source_->expect({layer}, options_.temporary_directory());
        return source_->open(layer);
    }

private:
    /// An origin may also be a description, such as "build:/home/ann/app".
    void add(const std::string& origin) try {
        const SourceName place = parse_source(origin);
        const bool is_place = place.kind == SourceName::Kind::registry
                                  ? !place.reference.host.empty()
                                  : place.kind != SourceName::Kind::digest;
        if (is_place && std::none_of(places_.begin(), places_.end(), [&](const SourceName& each) {
                return each.str() == place.str();
            })) {
            places_.push_back(place);
        }
    } catch (const Error& error) {
        log::debug(error.what());
    }

    std::string digest_;
    const Options& options_;
    std::vector<SourceName> places_;
    std::unique_ptr<Source> source_;
};

/// Those from the `first` on, which were made here.
std::vector<Blob> own_layers(const StoredImage& image, size_t first) {
    const std::vector<Descriptor> layers = parse_manifest(image.record.manifest).layers;
    std::vector<Blob> blobs;
    for (size_t index = first; index < layers.size(); ++index) {
        blobs.push_back({layers[index], [image, digest = layers[index].digest] {
                             return open_own_layer(image, digest);
                         }});
    }
    return blobs;
}

Blob oci_manifest(const Blob& config, const std::vector<Blob>& layers) {
    std::vector<Descriptor> descriptors(layers.size());
    std::transform(layers.begin(), layers.end(), descriptors.begin(),
                   std::mem_fn(&Blob::descriptor));
    return blob_of_text(manifest_json(config.descriptor, descriptors), oci_manifest_type);
}

void write_files(SquashfsReader& reader, TarWriter& tar) {
    std::map<uint64_t, std::string> first_names;
    reader.walk([&](Header& header, Content& content, uint64_t inode) {
        if (header.kind == Kind::device || "/" + header.path == embedded_config_path) {
            return;
        }
        // Its owner is not known, and it must not become a way to be root.
        header.mode &= header.kind == Kind::file ? 01777 : 07777;
        std::erase_if(header.xattrs,
                      [](const auto& each) { return !is_kept_xattr(each.first, each.second); });
        if (header.kind == Kind::file) {
            if (const auto [first, is_new] = first_names.try_emplace(inode, header.path); !is_new) {
                header.kind = Kind::hard_link;
                header.link = first->second;
            }
        }
        tar.add(header, content);
    });
    tar.finish();
}

/// `config` for an image of these layers, which any engine can start.
std::string config_for(std::string_view config, const std::vector<std::string>& diff_ids) {
    const ImageConfig parsed = parse_image_config(config);
    return read_json(config, "the image's configuration", [&](Json root) {
        root["rootfs"] = {{"type", "layers"}, {"diff_ids", diff_ids}};
        root.erase("history");
        if (!parsed.launcher.empty()) {
            std::vector<std::string> words = parsed.launcher;
            words.insert(words.end(), parsed.entrypoint.begin(), parsed.entrypoint.end());
            root["config"]["Entrypoint"] = words;
        }
        return root.dump();
    });
}

/// An empty `config` stands for the file's own.
OutgoingImage from_squashfs(const Image& image, std::string config, std::vector<Blob> above,
                            const Options& options) try {
    const Fd file = open_file(image.path, O_RDONLY);
    const struct stat status = examine(file.get(), quote(image.path));
    SquashfsReader reader(file.get(), quote(image.path), image.offset,
                          status.st_size - image.offset);
    if (config.empty()) {
        config = reader.read_file(embedded_config_path).value_or(image_config_json(image.config));
    }
    log::info("making a layer of " + image.name);
    Sha256 hash;
    const Blob layer = gzip_layer(
        [&](const ChunkSink& compress) {
            TarWriter tar([&](std::string_view data) {
                hash.update(data);
                compress(data);
            });
            write_files(reader, tar);
        },
        directory_for_copy(options));
    if (looks_modified(status, examine(file.get(), quote(image.path)))) {
        throw BadInput("it was changed while it was being read", "try again");
    }
    std::vector<std::string> diff_ids{hash.finish()};
    for (const Blob& uncompressed : above) {
        diff_ids.push_back(uncompressed.descriptor.digest);
    }
    above.insert(above.begin(), layer);
    const Blob document = blob_of_text(config_for(config, diff_ids));
    return {oci_manifest(document, above), document, above};
} catch (const BadInput& fault) {
    throw Error(fmt::format("cannot read {}: {}", quote(image.path), fault.what()), fault.hint());
}

}  // namespace

std::optional<OutgoingImage> with_original_layers(const StoredImage& image, const Search& search,
                                                  const Options& options) {
    const Manifest manifest = parse_manifest(image.record.manifest);
    if (!manifest.layers.empty() && manifest.layers[0].media_type == image_file_layer_type) {
        return std::nullopt;
    }
    const bool is_dockers = manifest.config.media_type.starts_with("application/vnd.docker.");
    const std::string type = read_json(image.record.manifest, "the image's manifest",
                                       [](const Json& root) { return text_of(root, "mediaType"); });
    const Ancestor ancestor = imported_ancestor(image);
    OutgoingImage outgoing{blob_of_text(image.record.manifest, !type.empty() ? type
                                                               : is_dockers  ? docker_manifest_type
                                                                             : oci_manifest_type),
                           blob_of_text(image.record.config), own_layers(image, ancestor.layers)};
    const auto origin = std::make_shared<Origin>(ancestor, search, options);
    for (size_t index = ancestor.layers; index-- > 0;) {
        const Descriptor& layer = manifest.layers.at(index);
        outgoing.layers.insert(
            outgoing.layers.begin(),
            {layer, [origin, layer] { return origin->open(layer); }, true, origin->repositories()});
    }
    return outgoing;
}

OutgoingImage with_new_layer(const StoredImage& image, const Search& search,
                             const Options& options) {
    // With the base as a layer of its own, the next image on that base sends only its changes.
    const Ancestor ancestor = imported_ancestor(image);
    const auto base = ancestor.layers > 0 ? search.by_digest(ancestor.digest) : std::nullopt;
    const auto use = base ? ImageUse::begin(*base, options) : nullptr;
    const StoredImage& bottom = use ? *base : image;
    return from_squashfs({.name = short_digest(bottom.record.digest), .path = bottom.path()},
                         image.record.config,
                         use ? own_layers(image, ancestor.layers) : std::vector<Blob>(), options);
}

OutgoingImage with_new_layer(const Image& file, const Options& options) {
    return from_squashfs(file, "", {}, options);
}

OutgoingImage in_oci_format(OutgoingImage image) {
    if (image.manifest.descriptor.media_type != oci_manifest_type) {
        for (Blob& layer : image.layers) {
            layer.descriptor.media_type = oci_layer_type(layer.descriptor.media_type);
        }
        image.manifest = oci_manifest(image.config, image.layers);
    }
    return image;
}

}  // namespace brolga::parallax

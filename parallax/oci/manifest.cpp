#include "parallax/oci/manifest.hpp"

#include <sys/utsname.h>

#include <map>

#include "base/text.hpp"
#include "parallax/common/convert_settings.hpp"
#include "parallax/common/json.hpp"
#include "parallax/oci/reference.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_inner_indexes = 32;

/// Text from an image ends up in tables on a terminal.
std::string printable(std::string text) {
    std::erase_if(text, [](unsigned char c) { return c <= ' ' || c >= 0x7f; });
    return text.substr(0, 64);
}

Platform read_platform(const Json& object) {
    return {printable(text_of(object, "os")), printable(text_of(object, "architecture")),
            printable(text_of(object, "variant"))};
}

std::string read_digest(const Json& value) {
    return "sha256:" + digest_hex(value.get<std::string>());
}

Descriptor read_descriptor(const Json& object) {
    Descriptor descriptor{text_of(object, "mediaType"), read_digest(object.at("digest"))};
    if (!object.at("size").is_number_unsigned()) {
        throw Error("the size of " + descriptor.digest + " is not a whole number");
    }
    descriptor.size = object.at("size").get<uint64_t>();
    if (const Json& platform = member(object, "platform"); platform.is_object()) {
        descriptor.platform = read_platform(platform);
    }
    const Json& annotations = member(object, "annotations");
    for (const char* key : {"org.opencontainers.image.ref.name", "io.containerd.image.name"}) {
        if (annotations.contains(key)) {
            descriptor.names.push_back(text_of(annotations, key));
        }
    }
    descriptor.estargz = annotations.contains("containerd.io/snapshot/stargz/toc.digest");
    return descriptor;
}

bool leads_to_image(const Json& entry) {
    const std::string type = text_of(entry, "mediaType");
    const bool known = type.empty() || Descriptor{type}.is_index() ||
                       type == "application/vnd.oci.image.manifest.v1+json" ||
                       type == "application/vnd.docker.distribution.manifest.v2+json";
    return known && text_of(member(entry, "platform"), "architecture") != "unknown" &&
           !member(entry, "annotations").contains("vnd.docker.reference.type");
}

Manifest read_manifest(const Json& root) {
    if (member(root, "schemaVersion") == 1) {
        throw Error("the image has a Docker schema 1 manifest, which is obsolete",
                    "push it again with a current tool, or use a newer tag");
    }
    Manifest manifest;
    manifest.is_index = root.contains("manifests");
    // Tools that go by Content-Type could take the same digest for another image than we do.
    const Descriptor stated{text_of(root, "mediaType")};
    if (manifest.is_index ? root.contains("layers") || root.contains("config")
                          : stated.is_index()) {
        throw Error("the image's manifest is both an index and an image, so its meaning is unclear",
                    "push it again with a current tool");
    }
    if (manifest.is_index) {
        for (const Json& entry : root.at("manifests")) {
            if (leads_to_image(entry)) {
                manifest.manifests.push_back(read_descriptor(entry));
            }
        }
        return manifest;
    }
    manifest.config = read_descriptor(root.at("config"));
    const std::string& type = manifest.config.media_type;
    if (!type.empty() && type != "application/vnd.oci.image.config.v1+json" &&
        type != "application/vnd.docker.container.image.v1+json") {
        throw Error("this is not a container image but an artifact of type " + quote(type));
    }
    for (const Json& entry : member(root, "layers")) {
        manifest.layers.push_back(read_descriptor(entry));
        if (manifest.layers.back().media_type.ends_with("+encrypted")) {
            throw Error("the image's layers are encrypted", "decrypt it with \"skopeo copy\"");
        }
    }
    if (manifest.layers.size() > max_layers) {
        throw Error("the image has more than the limit of 1000 layers");
    }
    return manifest;
}

/// The variant's number, such as 7 for "v7"; each runs the lower ones.
int level(const Platform& platform, int if_absent) {
    const std::string& variant = platform.variant;
    return variant.size() < 2 ? if_absent : parse_number<int>(variant.substr(1, 1)).value_or(0);
}

int base_level(const Platform& platform) {
    return platform.architecture == "arm64" ? 8 : platform.architecture == "arm" ? 7 : 1;
}

}  // namespace

std::string Platform::str() const {
    return os + "/" + architecture + (variant.empty() ? "" : "/" + variant);
}

bool Platform::runs(const Platform& other) const {
    return (other.os.empty() || os == other.os) &&
           (other.architecture.empty() || architecture == other.architecture) &&
           level(other, 0) <= level(*this, base_level(*this));
}

Platform parse_platform(std::string_view text) {
    static const std::map<std::string, std::string> go_names{
        {"x86_64", "amd64"}, {"aarch64", "arm64"}, {"i686", "386"}, {"armv7l", "arm"}};
    utsname machine{};
    uname(&machine);
    std::vector<std::string> parts = split(text.empty() ? machine.machine : text, '/', true);
    if (parts.size() == 1 || (parts.size() == 2 && parts[1].starts_with('v'))) {
        parts.insert(parts.begin(), "linux");
    }
    const auto is_word = [](const std::string& part) {
        return !part.empty() &&
               part.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") == part.npos;
    };
    if (parts.size() > 3 || !std::all_of(parts.begin(), parts.end(), is_word)) {
        throw UsageError(quote(text) + " is not a platform", "write linux/amd64 or linux/arm64");
    }
    const auto renamed = go_names.find(parts[1]);
    return {parts[0], renamed == go_names.end() ? parts[1] : renamed->second,
            parts.size() == 3 ? parts[2] : ""};
}

bool Descriptor::is_index() const {
    return media_type == "application/vnd.oci.image.index.v1+json" ||
           media_type == "application/vnd.docker.distribution.manifest.list.v2+json";
}

std::string oci_layer_type(const std::string& type) {
    const std::string docker = "application/vnd.docker.image.rootfs.diff.tar";
    const std::string oci = "application/vnd.oci.image.layer.v1.tar";
    return type == docker                   ? oci
           : type.starts_with(docker + ".") ? oci + "+" + type.substr(docker.size() + 1)
                                            : type;
}

Manifest parse_manifest(std::string_view text) {
    return read_json(text, "the image's manifest", read_manifest);
}

std::string manifest_json(const Descriptor& config, const std::vector<Descriptor>& layers) {
    const auto write = [](const Descriptor& each, const char* usual_type) {
        return Json{{"mediaType", each.media_type.empty() ? usual_type : each.media_type},
                    {"digest", each.digest},
                    {"size", each.size}};
    };
    Json root{{"schemaVersion", 2},
              {"mediaType", "application/vnd.oci.image.manifest.v1+json"},
              {"config", write(config, "application/vnd.oci.image.config.v1+json")},
              {"layers", Json::array()}};
    for (const Descriptor& layer : layers) {
        root["layers"].push_back(write(layer, "application/vnd.oci.image.layer.v1.tar"));
    }
    return root.dump();
}

ConfigSummary summarise_config(std::string_view text) {
    return read_json(text, "the image's configuration", [](const Json& root) {
        ConfigSummary summary{read_platform(root), printable(text_of(root, "created"))};
        for (const Json& id : member(member(root, "rootfs"), "diff_ids")) {
            summary.diff_ids.push_back(read_digest(id));
        }
        return summary;
    });
}

std::string with_diff_id(std::string_view config, const std::string& diff_id) {
    return read_json(config, "the image's configuration", [&](Json root) {
        root["rootfs"] = {{"type", "layers"}, {"diff_ids", Json::array({diff_id})}};
        return root.dump();
    });
}

std::vector<Descriptor> images_of(const Manifest& index, const IndexLoader& load) {
    std::vector<Descriptor> images;
    std::vector<Descriptor> pending(index.manifests.rbegin(), index.manifests.rend());
    for (size_t opened = 0; !pending.empty();) {
        const Descriptor next = std::move(pending.back());
        pending.pop_back();
        if (!next.is_index()) {
            images.push_back(next);
        } else if (++opened > max_inner_indexes) {
            throw Error("the image's index holds more than the limit of 32 other indexes");
        } else if (const auto text = load(next.digest)) {
            const Manifest inner = parse_manifest(*text);
            pending.insert(pending.end(), inner.manifests.rbegin(), inner.manifests.rend());
        }
    }
    return images;
}

std::optional<Descriptor> choose_image(const std::vector<Descriptor>& images,
                                       const Platform& platform) {
    std::optional<Descriptor> best;
    int best_rank = -2;
    for (const Descriptor& image : images) {
        if (image.platform && !platform.runs(*image.platform)) {
            continue;
        }
        const int unstated = platform.architecture == "arm" ? 0 : base_level(platform);
        const int rank = image.platform ? level(*image.platform, unstated) : -1;
        if (rank > best_rank) {
            best = image;
            best_rank = rank;
        }
    }
    return best;
}

std::vector<SavedImage> parse_saved_images(std::string_view text) {
    return read_json(text, "the archive's manifest.json", [](const Json& root) {
        const auto list = [](const Json& value) {
            return value.is_null() ? std::vector<std::string>()
                                   : value.get<std::vector<std::string>>();
        };
        std::vector<SavedImage> images;
        for (const Json& entry : root) {
            images.push_back({entry.at("Config").get<std::string>(),
                              list(member(entry, "RepoTags")), list(member(entry, "Layers"))});
        }
        return images;
    });
}

}  // namespace brolga::parallax

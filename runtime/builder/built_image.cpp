#include "runtime/builder/built_image.hpp"

#include <algorithm>
#include <filesystem>

#include "parallax/common/files.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/oci/reference.hpp"

namespace brolga::runtime {

namespace {

using parallax::Json;
using parallax::member;

/// None of Podman's commands prints it whole. An image's id is the digest of its configuration.
std::string stored_config(const Workspace& workspace, const std::string& id) {
    const std::string directory =
        workspace.podman_storage() + "/overlay-images/" + parallax::digest_hex(id) + "/";
    for (const std::string& name : parallax::list_directory(directory)) {
        std::string text = read_file(directory + name, parallax::max_document_bytes);
        if (parallax::sha256_digest(text) == id) {
            return text;
        }
    }
    throw Error("the image that Podman built is not in " + directory,
                "leave out any option that sends it elsewhere, or that changes Podman's storage");
}

bool has_layer(const Json& step) {
    return member(step, "empty_layer") != true;
}

size_t layers_made_before(const Json& history, time_t moment) {
    size_t layers = 0;
    for (const Json& step : history) {
        tm made{};
        if (strptime(parallax::text_of(step, "created").c_str(), "%FT%T", &made) == nullptr ||
            timegm(&made) >= moment) {
            break;
        }
        layers += has_layer(step) ? 1 : 0;
    }
    return layers;
}

/// Puts back what the placeholder lacked, and what Podman does not know.
void restore_from_base(Json& config, const Json& base) {
    // Podman refuses an image whose history does not account for each of its layers.
    const size_t layers = member(member(base, "rootfs"), "diff_ids").size();
    Json earlier = member(base, "history");
    if (!earlier.is_array() || std::count_if(earlier.begin(), earlier.end(), has_layer) !=
                                   static_cast<ptrdiff_t>(layers)) {
        earlier = Json::array_t(layers, Json::object());
    }
    Json& history = config["history"];
    history.insert(history.begin(), earlier.begin(), earlier.end());
    for (const char* key : {"os", "architecture", "variant"}) {
        config.erase(key);
        if (base.contains(key)) {
            config[key] = base[key];
        }
    }
    for (const auto& [key, value] : member(base, "config").items()) {
        if (key.starts_with("Brolga")) {
            config["config"][key] = value;
        }
    }
}

/// Removes what describes the containers and images in Podman's cache, and what was only for steps.
void forget_build(Json& config) {
    for (const char* key : {"container", "container_config", "parent"}) {
        config.erase(key);
    }
    if (member(config, "config").is_object()) {
        config["config"].erase("Hostname");
        config["config"].erase("Image");
        if (Json& variables = config["config"]["Env"]; variables.is_array()) {
            std::erase(variables.get_ref<Json::array_t&>(), Json(apt_settings_variable()));
        }
    }
}

}  // namespace

BuiltImage read_built_image(const Workspace& workspace, const std::string& id,
                            const std::vector<Placeholder>& placeholders, time_t started) {
    const std::string text = stored_config(workspace, id);
    BuiltImage image{.id = id, .layers = parallax::summarise_config(text).diff_ids};
    const auto base = std::find_if(placeholders.begin(), placeholders.end(), [&](const auto& each) {
        return !image.layers.empty() && image.layers[0] == parallax::sha256_digest(each.layer);
    });
    image.config_json = parallax::read_json(text, "the new configuration", [&](Json config) {
        forget_build(config);
        Json& history = config["history"];
        history = history.is_array() ? history : Json::array();
        if (base != placeholders.end()) {
            image.base = base->stored.image;
            image.layers.erase(image.layers.begin());
            history.erase(history.begin(), history.begin() + (history.empty() ? 0 : 1));
        }
        image.cached_layers = std::min(layers_made_before(history, started), image.layers.size());
        if (base != placeholders.end()) {
            restore_from_base(config, Json::parse(base->config));
        }
        return config.dump();
    });
    return image;
}

std::string exported_layer(const std::string& directory, const std::string& diff_id) {
    return directory + "/blobs/sha256/" + parallax::digest_hex(diff_id);
}

void export_layers(const BuildPodman& podman, const BuiltImage& image, size_t first,
                   const std::string& directory) {
    // Podman does not write a blob that the layout has a file for.
    std::filesystem::create_directories(directory + "/blobs/sha256");
    const auto wanted = image.layers.begin() + static_cast<ptrdiff_t>(first);
    for (auto layer = image.layers.begin(); layer != wanted; ++layer) {
        if (std::find(wanted, image.layers.end(), *layer) == image.layers.end()) {
            write_file(exported_layer(directory, *layer), "");
        }
    }
    podman.ask({"save", "--quiet", "--format=oci-dir", "--uncompressed", "--output=" + directory,
                image.id},
               "give the layers that it built");
}

}  // namespace brolga::runtime

#include "runtime/builder/placeholder.hpp"

#include <fmt/core.h>

#include <cctype>

#include "base/atomic_file.hpp"
#include "base/text.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/reference.hpp"

namespace brolga::runtime {

namespace {

using parallax::digest_hex;
using parallax::Json;
using parallax::member;
using parallax::sha256_digest;

/// The last word of an image's name, in the letters that Podman allows, for the build's log.
std::string short_name(const std::string& image) {
    std::string name;
    for (const char c : image.substr(image.rfind('/') + 1, 40)) {
        if (c == ':' || c == '@' || c == '.') {
            break;
        }
        if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
            name += static_cast<char>(std::tolower(c));
        }
    }
    return name.empty() ? "image" : name;
}

/// In the form of Podman's transport "dir", and with Docker's media types, as it would drop SHELL,
/// HEALTHCHECK and ONBUILD from an OCI configuration.
void write_image(const Placeholder& placeholder, const std::string& directory) {
    const auto blob = [&](const char* type, const std::string& content) {
        const std::string digest = sha256_digest(content);
        write_file(directory + "/" + digest_hex(digest), content);
        return Json{{"mediaType", fmt::format("application/vnd.docker.{}", type)},
                    {"digest", digest},
                    {"size", content.size()}};
    };
    const Json original = parallax::read_json(placeholder.config, "the base's configuration",
                                              [](Json json) { return json; });
    Json config{{"os", placeholder.platform.os},
                {"architecture", placeholder.platform.architecture},
                {"variant", placeholder.platform.variant},
                {"created", "1970-01-01T00:00:00Z"},
                {"history", {{{"created", "1970-01-01T00:00:00Z"}}}},
                {"rootfs", {{"type", "layers"}, {"diff_ids", {sha256_digest(placeholder.layer)}}}}};
    for (const char* key : {"author", "config"}) {
        if (!member(original, key).is_null()) {
            config[key] = original[key];
        }
    }
    if (!placeholder.stored.image.config.env.contains("APT_CONFIG")) {
        config["config"]["Env"].push_back(apt_settings_variable());
    }
    const Json manifest{{"schemaVersion", 2},
                        {"mediaType", "application/vnd.docker.distribution.manifest.v2+json"},
                        {"config", blob("container.image.v1+json", config.dump())},
                        {"layers", {blob("image.rootfs.diff.tar", placeholder.layer)}}};
    write_file(directory + "/manifest.json", manifest.dump());
}

}  // namespace

Placeholder::Placeholder(parallax::AcquiredImage image, std::string config_json,
                         parallax::Platform target)
    : stored(std::move(image)),
      config(std::move(config_json)),
      platform(std::move(target)),
      name(fmt::format("localhost/brolga/{}:{}-{}{}", short_name(stored.image.name),
                       digest_hex(stored.image.digest).substr(0, 16), platform.architecture,
                       platform.variant)),
      // An empty tar archive. What follows its end counts towards its digest.
      layer(std::string(1024, '\0') + stored.image.digest) {}

void Placeholder::install(const BuildPodman& podman, Filesystems& filesystems,
                          const std::string& scratch) const {
    const BuildPodman::Words locate{"image", "inspect", "--format={{.GraphDriver.Data.UpperDir}}",
                                    name};
    const std::string purpose = "take in " + quote(stored.image.name);
    std::optional<std::string> directory = podman.try_to(locate);
    if (!directory) {
        const TemporaryDirectory files(scratch);
        write_image(*this, files.path());
        const std::string id = podman.ask({"pull", "--quiet", "dir:" + files.path()}, purpose);
        podman.ask({"tag", std::string(trim(id)), name}, purpose);
        directory = podman.ask(locate, purpose);
    }
    filesystems.mount_image(stored.image, std::string(trim(*directory)));
}

}  // namespace brolga::runtime

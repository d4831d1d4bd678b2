#include "parallax/oci/image_config.hpp"

#include <fmt/core.h>

#include "parallax/common/json.hpp"
#include "parallax/oci/manifest.hpp"

namespace brolga::parallax {

namespace {

[[noreturn]] void refuse(std::string_view key, std::string_view wanted) {
    throw Error(fmt::format("in the image's configuration, \"{}\" is not {}", key, wanted));
}

std::string string_of(const Json& value, const char* key) {
    if (!value.is_string() || value.get_ref<const std::string&>().find('\0') != std::string::npos) {
        refuse(key, "made of strings without NUL bytes");
    }
    return value.get<std::string>();
}

/// Docker also writes a lone string where a list belongs, and [""] to clear an entrypoint.
std::vector<std::string> words_of(const Json& object, const char* key) {
    const Json& value = member(object, key);
    if (value.is_object()) {
        refuse(key, "a list");
    }
    std::vector<std::string> words;
    for (const Json& word : value) {
        words.push_back(string_of(word, key));
    }
    if (words.size() == 1 && words[0].empty()) {
        words.clear();
    }
    return words;
}

}  // namespace

ImageConfig parse_image_config(std::string_view json) {
    const Json root =
        read_json(json, "the image's configuration", [](Json parsed) { return parsed; });
    if (!root.is_object()) {
        throw Error("the image's configuration is not a JSON object");
    }
    const Json& config = member(root, "config");
    if (!config.is_null() && !config.is_object()) {
        refuse("config", "an object");
    }
    const Json& workdir = member(config, "WorkingDir");
    ImageConfig parsed{.env = parse_variables(words_of(config, "Env")),
                       .entrypoint = words_of(config, "Entrypoint"),
                       .command = words_of(config, "Cmd"),
                       .workdir = workdir.is_null() ? "" : string_of(workdir, "WorkingDir"),
                       .launcher = words_of(config, "BrolgaLauncher")};
    // A push repeats the launcher in the entrypoint, for other engines.
    const auto [unmatched, rest] =
        std::mismatch(parsed.launcher.begin(), parsed.launcher.end(), parsed.entrypoint.begin(),
                      parsed.entrypoint.end());
    if (unmatched == parsed.launcher.end()) {
        parsed.entrypoint.erase(parsed.entrypoint.begin(), rest);
    }
    return parsed;
}

std::string image_config_json(const ImageConfig& config) {
    Json root;
    root["architecture"] = parse_platform("").architecture;
    root["os"] = "linux";
    root["rootfs"]["type"] = "layers";
    root["rootfs"]["diff_ids"] = Json::array();
    Json& section = root["config"];
    section["Env"] = variable_entries(config.env);
    section["Entrypoint"] = config.entrypoint;
    section["Cmd"] = config.command;
    section["WorkingDir"] = config.workdir;
    if (!config.launcher.empty()) {
        section["BrolgaLauncher"] = config.launcher;
    }
    try {
        return root.dump();
    } catch (const Json::type_error&) {
        throw Error("the image's variables or command are not UTF-8, so JSON cannot hold them");
    }
}

}  // namespace brolga::parallax

#include "runtime/common/toml_text.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "edf/values.hpp"

namespace brolga::runtime {

namespace {

std::string toml_list(const char* key, const std::vector<std::string>& values) {
    std::vector<std::string> strings;
    strings.reserve(values.size());
    for (const std::string& value : values) {
        strings.push_back(toml_string(value));
    }
    return fmt::format("{} = [{}]\n", key, joined(strings, ", "));
}

std::string toml_table(const char* name, const edf::Table& table) {
    std::string text = fmt::format("\n[{}]\n", name);
    for (const auto& [key, setting] : table) {
        text += fmt::format("{} = {}\n", toml_string(key), toml_string(setting.value));
    }
    return text;
}

}  // namespace

std::string toml_string(std::string_view text) {
    std::string string = "\"";
    for (const char letter : text) {
        const auto byte = static_cast<unsigned char>(letter);
        if (byte < 0x20 || byte == 0x7f) {
            string += fmt::format("\\u{:04x}", byte);
        } else {
            string += letter == '"' || letter == '\\' ? "\\" : "";
            string += letter;
        }
    }
    return string + '"';
}

std::string edf_text(const edf::Environment& environment) {
    std::string text;
    if (environment.image) {
        text += "image = " + toml_string(environment.image->value) + "\n";
    }
    if (environment.workdir) {
        text += "workdir = " + toml_string(environment.workdir->value) + "\n";
    }
    text += fmt::format("entrypoint = {}\nwritable = {}\n", environment.entrypoint.value,
                        environment.writable.value);
    std::vector<std::string> mounts;
    mounts.reserve(environment.mounts.size());
    for (const edf::Mount& mount : environment.mounts) {
        mounts.push_back(edf::to_string(mount));
    }
    std::vector<std::string> devices;
    devices.reserve(environment.devices.size());
    for (const auto& device : environment.devices) {
        devices.push_back(device.value);
    }
    return text + toml_list("mounts", mounts) + toml_list("devices", devices) +
           toml_table("env", environment.env) + toml_table("annotations", environment.annotations);
}

}  // namespace brolga::runtime

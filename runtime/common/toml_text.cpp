#include "runtime/common/toml_text.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "edf/edf.hpp"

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

std::string expanded_edf(const edf::Environment& environment) {
    const edf::Environment shown = edf::preview(environment);
    std::string text;
    if (shown.image) {
        text += "image = " + toml_string(shown.image->value) + "\n";
    }
    if (shown.workdir) {
        text += "workdir = " + toml_string(shown.workdir->value) + "\n";
    }
    text += fmt::format("entrypoint = {}\nwritable = {}\n", shown.entrypoint.value,
                        shown.writable.value);
    std::vector<std::string> mounts;
    mounts.reserve(shown.mounts.size());
    for (const edf::Mount& mount : shown.mounts) {
        mounts.push_back(mount.source + ":" + mount.target + (mount.flags.empty() ? "" : ":") +
                         joined(mount.flags, "+"));
    }
    std::vector<std::string> devices;
    devices.reserve(shown.devices.size());
    for (const auto& device : shown.devices) {
        devices.push_back(device.value);
    }
    return text + toml_list("mounts", mounts) + toml_list("devices", devices) +
           toml_table("env", shown.env) + toml_table("annotations", shown.annotations);
}

}  // namespace brolga::runtime

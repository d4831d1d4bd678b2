#include "hooks/cdi.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::hooks {

namespace {

using Names = std::vector<std::string>;

constexpr size_t max_file_size = 16 << 20;

void read_json(CdiFile& file, const std::string& text) {
    std::string key;
    const auto note = [&](int, nlohmann::json::parse_event_t event, const nlohmann::json& value) {
        if (event == nlohmann::json::parse_event_t::key) {
            key = value.get<std::string>();
        } else if (value.is_string()) {
            file.values[key].push_back(value.get<std::string>());
        }
        return true;
    };
    try {
        std::ignore = nlohmann::json::parse(text, note);
    } catch (const nlohmann::json::exception& error) {
        throw Error(fmt::format("{} is not JSON: {}", quote(file.path), error.what()),
                    "correct the file, or remove it");
    }
}

/// A full parser would add some 10 ms to every launch on a node with eight GPUs.
void read_yaml(CdiFile& file, const std::string& text) {
    for (const std::string& line : split(text, '\n')) {
        const size_t key = line.find_first_not_of(" -");
        const size_t colon = line.find(": ");
        if (colon == std::string::npos || key >= colon) {
            continue;
        }
        std::string value(trim(line.substr(0, line.find(" #", colon)).substr(colon + 1)));
        std::erase_if(value, [](char each) { return each == '"' || each == '\''; });
        file.values[line.substr(key, colon - key)].push_back(value);
    }
}

}  // namespace

const Names& CdiFile::all(std::string_view key) const {
    static const Names none;
    const auto found = values.find(key);
    return found == values.end() ? none : found->second;
}

std::optional<std::string> CdiFile::missing_file() const {
    Names needed = all("hostPath");
    // A device's "path" is in the container, and so is that of a hook of this stage.
    if (std::count(all("hookName").begin(), all("hookName").end(), "startContainer") == 0) {
        std::copy_if(all("path").begin(), all("path").end(), std::back_inserter(needed),
                     [](const std::string& each) { return !each.starts_with("/dev/"); });
    }
    for (const std::string& each : needed) {
        if (each.starts_with('/') && access(each.c_str(), F_OK) != 0) {
            return each;
        }
    }
    return std::nullopt;
}

Names cdi_paths() {
    Names paths;
    for (const char* directory : {"/etc/cdi", "/var/run/cdi"}) {
        std::error_code absent;
        for (const auto& entry : std::filesystem::directory_iterator(directory, absent)) {
            if (entry.path().extension() == ".json" || entry.path().extension() == ".yaml") {
                paths.push_back(entry.path());
            }
        }
    }
    std::sort(paths.begin(), paths.end());
    return paths;
}

CdiFile parse_cdi_file(const std::string& path, const std::string& text) {
    CdiFile file{path};
    path.ends_with(".json") || text.starts_with("{\"") ? read_json(file, text)
                                                       : read_yaml(file, text);
    return file;
}

std::string cdi_kind(const std::string& device) {
    return device.starts_with('/') ? "" : device.substr(0, device.find('='));
}

std::vector<CdiFile> cdi_files_for(const std::string& device) {
    const std::string kind = cdi_kind(device);
    std::vector<CdiFile> files;
    for (const std::string& path : kind.empty() ? Names() : cdi_paths()) {
        try {
            CdiFile file = parse_cdi_file(path, read_file(path, max_file_size));
            if (file.all("kind") == Names{kind}) {
                files.push_back(std::move(file));
            }
        } catch (const Error&) {
            continue;  // Podman passes over it too, and "brolga doctor" reports it.
        }
    }
    return files;
}

}  // namespace brolga::hooks

#include "hooks/selection/cdi.hpp"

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

/// The text of each "key: value", with no quotes or comments.
Names yaml_entries(const std::string& text) {
    Names entries(1);
    int depth = 0;
    for (size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        std::string& entry = entries.back();
        const bool starts_word =
            entry.empty() || entry.back() == ' ' || (depth > 0 && entry.back() == ':');
        if (starts_word && (letter == '"' || letter == '\'')) {
            const size_t end = std::min(text.find_first_of({letter, '\n'}, at + 1), text.size());
            entry.append(entry.ends_with(':') ? " " : "").append(text, at + 1, end - at - 1);
            at = end;
        } else if (starts_word && letter == '#') {
            at = std::min(text.find('\n', at), text.size()) - 1;
        } else if (starts_word && (letter == '{' || letter == '[')) {
            ++depth;
            entries.emplace_back();
        } else if (letter == '\n' ||
                   (depth > 0 && (letter == ',' || letter == '}' || letter == ']'))) {
            depth -= letter == '}' || letter == ']' ? 1 : 0;
            entries.emplace_back();
        } else if (!entry.empty() || (letter != ' ' && letter != '-')) {
            entry += letter;
        }
    }
    return entries;
}

/// A full parser would add some 10 ms to every launch on a node with eight GPUs.
void read_yaml(CdiFile& file, const std::string& text) {
    for (const std::string& entry : yaml_entries(text)) {
        if (const size_t colon = entry.find(": "); colon != std::string::npos) {
            file.values[entry.substr(0, colon)].emplace_back(
                trim(std::string_view(entry).substr(colon + 1)));
        }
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

const std::vector<CdiFile>& cdi_files_for(const std::string& device) {
    static std::map<std::string, std::vector<CdiFile>> by_kind;
    const std::string kind = cdi_kind(device);
    const auto [files, is_new] = by_kind.try_emplace(kind);
    for (const std::string& path : is_new && !kind.empty() ? cdi_paths() : Names()) {
        try {
            CdiFile file = parse_cdi_file(path, read_file(path, max_file_size));
            if (file.all("kind") == Names{kind}) {
                files->second.push_back(std::move(file));
            }
        } catch (const Error&) {
            continue;  // Podman passes over it too, and "brolga doctor" reports it.
        }
    }
    return files->second;
}

}  // namespace brolga::hooks

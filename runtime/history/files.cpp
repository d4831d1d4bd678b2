#include "runtime/history/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "runtime/common/image_options.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

constexpr size_t entry_size_limit = 1 << 20;
/// Listing the directory costs more than adding to it, so only one entry in so many does.
constexpr uint32_t entries_per_pruning = 64;

std::vector<std::string> entry_paths(const std::string& directory) {
    std::vector<std::string> paths;
    for (const std::string& name : parallax::list_directory(directory)) {
        if (name.starts_with("job-") && name.ends_with(".json")) {
            paths.push_back(fs::path(directory) / name);
        }
    }
    return paths;
}

/// Removes a tenth more than it must, so that most calls need look at no file.
void prune(const std::string& directory) {
    const std::vector<std::string> paths = entry_paths(directory);
    if (paths.size() <= history_limit) {
        return;
    }
    std::vector<std::pair<fs::file_time_type, std::string>> by_age;
    for (const std::string& path : paths) {
        std::error_code gone;
        by_age.emplace_back(fs::last_write_time(path, gone), path);
    }
    std::sort(by_age.begin(), by_age.end());
    by_age.resize(paths.size() - history_limit * 9 / 10);
    for (const auto& [time, path] : by_age) {
        unlink(path.c_str());
    }
}

Fd create_entry(const std::string& directory, const std::string& path) {
    Fd file = parallax::create_exclusively(path, S_IRUSR | S_IWUSR);
    if (!file && errno == ENOENT) {
        std::error_code reported_below;
        fs::create_directories(fs::path(directory).parent_path(), reported_below);
        mkdir(directory.c_str(), S_IRWXU);
        file = parallax::create_exclusively(path, S_IRUSR | S_IWUSR);
    }
    return file;
}

}  // namespace

std::vector<std::string> history_directories(const Variables& variables) {
    if (const std::string chosen = value_or(variables, "BROLGA_HISTORY_DIR"); !chosen.empty()) {
        return chosen.starts_with('/') ? std::vector{chosen} : std::vector<std::string>();
    }
    std::vector<std::string> directories{
        value_or(variables, "HOME") + "/.local/state/brolga/history",
        // Some sites' nodes cannot write to the homes.
        value_or(variables, "SCRATCH",
                 value_or(variables, std::string(store_variable_prefix) + "SCRATCH")) +
            "/.brolga-history"};
    std::erase_if(directories, [](const std::string& path) {
        return !path.starts_with('/') || path.starts_with("/.");
    });
    return directories;
}

bool add_to_history(const HistoryEntry& entry, const Variables& variables) {
    // Not SHA-256, as starting OpenSSL would cost a short step more than all the rest of this.
    const auto mark = static_cast<uint32_t>(std::hash<std::string>()(
        joined({entry.cluster, std::to_string(entry.job), entry.file_version, entry.edf}, "\n")));
    for (const std::string& directory : history_directories(variables)) {
        const std::string path = fmt::format("{}/job-{}-{:08x}.json", directory, entry.job, mark);
        const Fd file = create_entry(directory, path);
        if (!file) {
            if (errno == EEXIST) {
                return true;
            }
            continue;
        }
        const std::string text = to_json(entry);
        if (write(file.get(), text.data(), text.size()) != std::ssize(text)) {
            unlink(path.c_str());
            continue;
        }
        if (mark % entries_per_pruning == 0) {
            prune(directory);
        }
        return true;
    }
    return false;
}

std::vector<HistoryEntry> read_history(const Variables& variables) {
    std::vector<HistoryEntry> entries;
    for (const std::string& directory : history_directories(variables)) {
        prune(directory);
        for (const std::string& path : entry_paths(directory)) {
            const auto text = read_file_if_exists(path, entry_size_limit);
            if (auto entry = parse_history_entry(text.value_or(""))) {
                entries.push_back(std::move(*entry));
            } else if (text && !text->empty()) {
                log::warn(quote(path) + " is damaged, or from a later release, and is passed over");
            }
        }
    }
    const auto order = [](const HistoryEntry& entry) {
        return std::tuple(entry.time, entry.job, parse_number<uint32_t>(entry.step));
    };
    std::sort(entries.begin(), entries.end(),
              [&](const auto& a, const auto& b) { return order(a) < order(b); });
    return entries;
}

}  // namespace brolga::runtime

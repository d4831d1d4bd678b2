#include "runtime/common/pod_logs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

std::string PodLog::path(const std::string& directory) const {
    return fmt::format("{}/{}/{}/{}.{}.log", directory, job, step, node, container);
}

std::string pod_log_directory(const Variables& variables) {
    if (const std::string chosen = value_or(variables, "BROLGA_LOG_DIR"); !chosen.empty()) {
        return fs::absolute(chosen);
    }
    const std::string parent = value_or(variables, "SCRATCH", value_or(variables, "HOME"));
    return parent.starts_with('/') ? parent + "/.brolga-logs" : "";
}

std::string earlier_pod_log(const std::string& path) {
    return path + ".1";
}

std::string make_pod_log(const std::string& directory, const PodLog& log) {
    if (directory.empty()) {
        throw Error("neither SCRATCH nor HOME was set");
    }
    const fs::path path = log.path(directory);
    std::error_code reported_by_open;
    fs::create_directories(fs::path(directory).parent_path(), reported_by_open);
    for (const fs::path& level :
         {fs::path(directory), path.parent_path().parent_path(), path.parent_path()}) {
        mkdir(level.c_str(), S_IRWXU);
    }
    open_file(path, O_WRONLY | O_CREAT | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (!log.alias.empty()) {
        // Slurm soon forgets which job an element was. Every node of the job tries.
        std::error_code made_already;
        fs::create_directory_symlink(log.job, fs::path(directory) / log.alias, made_already);
    }
    return path;
}

uint64_t remove_old_pod_logs(const std::string& directory, std::chrono::seconds age, bool dry_run) {
    const auto oldest_kept = fs::file_time_type::clock::now() - age;
    uint64_t freed = 0;
    std::error_code ignored;
    std::vector<fs::path> aliases;
    for (const auto& entry : fs::directory_iterator(directory, ignored)) {
        const std::string job = entry.path().filename();
        if (entry.is_symlink(ignored)) {
            aliases.push_back(entry);
            continue;
        }
        const bool is_job = parse_number<uint32_t>(job).has_value();
        std::vector<PodLog> logs =
            is_job || job == "local" ? pod_logs(directory, job) : std::vector<PodLog>();
        const auto is_recent = [&](const PodLog& log) {
            return fs::last_write_time(log.path(directory), ignored) >= oldest_kept;
        };
        // Each run outside Slurm stands alone, and a job's logs go together.
        if (std::erase_if(logs, is_recent) > 0 && is_job) {
            continue;
        }
        for (const PodLog& log : logs) {
            const fs::path path = log.path(directory);
            for (const fs::path& file : {path, fs::path(earlier_pod_log(path))}) {
                const uint64_t size = fs::file_size(file, ignored);
                freed += !ignored && (dry_run || fs::remove(file, ignored)) ? size : 0;
            }
            if (!dry_run) {
                rmdir(path.parent_path().c_str());
                rmdir(entry.path().c_str());
            }
        }
    }
    for (const fs::path& alias : aliases) {
        if (!dry_run && !fs::exists(alias, ignored) &&
            parse_number<uint32_t>(fs::read_symlink(alias, ignored).string())) {
            fs::remove(alias, ignored);
        }
    }
    return freed;
}

std::vector<PodLog> pod_logs(const std::string& directory, const std::string& job) {
    std::vector<PodLog> logs;
    std::error_code absent;
    for (const auto& step : fs::directory_iterator(fs::path(directory) / job, absent)) {
        for (const auto& file : fs::directory_iterator(step, absent)) {
            const fs::path stem = file.path().stem();
            if (file.path().extension() == ".log" && stem.has_extension()) {
                logs.push_back({job, step.path().filename(), stem.stem(),
                                stem.extension().string().substr(1)});
            }
        }
    }
    std::sort(logs.begin(), logs.end(), [](const PodLog& a, const PodLog& b) {
        return strverscmp(a.path("").c_str(), b.path("").c_str()) < 0;
    });
    return logs;
}

}  // namespace brolga::runtime

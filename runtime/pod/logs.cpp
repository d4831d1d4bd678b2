#include "runtime/pod/logs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"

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

Fd open_pod_log(const std::string& directory, const PodLog& log) {
    try {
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
        return open_file(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    } catch (const Error& error) {
        log::warn(fmt::format(
            "the output of {} will not be kept: {}; BROLGA_LOG_DIR chooses another place",
            log.container, error.what()));
        return make_memory_file();
    }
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

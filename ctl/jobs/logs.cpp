#include "runtime/common/pod_logs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <map>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "runtime/jobs/slurm_jobs.hpp"

namespace brolga::ctl {
namespace {

using runtime::PodLog;

struct {
    std::string job;
    std::string container;
    std::string node;
    std::string step;
    bool follow = false;
} options;

std::vector<PodLog> chosen_logs(const std::string& directory, uint32_t job) {
    std::vector<PodLog> logs =
        runtime::pod_logs(directory, job != 0 ? std::to_string(job) : "local");
    const auto differs = [](const std::string& wanted, const std::string& value) {
        return !wanted.empty() && wanted != value;
    };
    std::erase_if(logs, [&](const PodLog& log) {
        return differs(options.container, log.container) || differs(options.node, log.node) ||
               differs(options.step, log.step);
    });
    return logs;
}

/// Prints what files have gained. As with tail, a heading tells several apart.
class Printer {
public:
    void print(const PodLog& log, const std::string& path, bool headings) {
        // Opened anew each time, which is what makes NFS show another host's writes.
        const Fd latest = open_if_there(path);
        const Fd earlier = open_if_there(runtime::earlier_pod_log(path));
        // By inode, which stays when a log becomes the earlier one.
        const Positions before = std::exchange(positions_[path], {});
        for (const Fd* file : {&earlier, &latest}) {
            struct stat status {};
            if (fstat(file->get(), &status) != 0 || positions_[path].contains(status.st_ino)) {
                continue;
            }
            const auto known = before.find(status.st_ino);
            off_t& position = positions_[path][status.st_ino];
            position = known != before.end() && known->second <= status.st_size ? known->second : 0;
            print_from(*file, position, log, path, headings);
        }
    }

private:
    using Positions = std::map<ino_t, off_t>;

    static Fd open_if_there(const std::string& path) {
        Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
        if (!file && errno != ENOENT) {
            throw SystemError("cannot read " + quote(path));
        }
        return file;
    }

    void print_from(const Fd& file, off_t& position, const PodLog& log, const std::string& path,
                    bool headings) {
        std::array<char, 1 << 16> buffer{};
        ssize_t count = 0;
        while ((count = pread(file.get(), buffer.data(), buffer.size(), position)) > 0) {
            if (std::exchange(latest_, path) != path && headings) {
                write_all(STDOUT_FILENO,
                          fmt::format("{}==> {} on {}, step {} <==\n", in_line_ ? "\n" : "",
                                      log.container, log.node, log.step),
                          "the output");
            }
            write_all(STDOUT_FILENO, {buffer.data(), static_cast<size_t>(count)}, "the output");
            in_line_ = buffer.at(count - 1) != '\n';
            position += count;
        }
        if (count < 0) {
            throw SystemError("cannot read " + quote(path));
        }
    }

    std::map<std::string, Positions> positions_;
    std::string latest_;
    bool in_line_ = false;
};

bool is_running(uint32_t job) {
    try {
        return runtime::own_running_jobs(job).contains(job);
    } catch (const Error&) {
        return false;
    }
}

uint32_t chosen_job(const std::string& directory) {
    std::error_code absent;
    const std::string linked = std::filesystem::read_symlink(directory + "/" + options.job, absent);
    return runtime::find_job(absent ? options.job : linked);
}

int show_logs() {
    const std::string directory = runtime::pod_log_directory(current_variables());
    const uint32_t job = options.job == "local" ? 0 : chosen_job(directory);
    Printer printer;
    // A shared filesystem tells nobody of another host's writes. Slurm is asked less often.
    constexpr int looks_per_question = 10;
    bool goes_on = options.follow;
    for (int look = 0;; ++look) {
        if (goes_on && job != 0 && look % looks_per_question == 0) {
            goes_on = is_running(job);
        }
        const std::vector<PodLog> logs = chosen_logs(directory, job);
        if (logs.empty() && !goes_on) {
            throw Error(fmt::format("{} has no such logs of job {}", quote(directory), options.job),
                        "only init containers and sidecars have logs; BROLGA_LOG_DIR must be as it "
                        "was at submission");
        }
        for (const PodLog& log : logs) {
            printer.print(log, log.path(directory), logs.size() > 1);
        }
        if (!goes_on) {
            return 0;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(500));
    }
}

const Registration registration({
    .name = "logs",
    .group = "Jobs",
    .summary = "Show the output of a pod's sidecars and init containers, during or after the job",
    .examples = {"brolga logs 4711", "brolga logs --follow --node node2 4711 redis"},
    .arguments = {{"JOBID", &options.job, "One of your jobs, or \"local\" for brolga run", "",
                   true},
                  {"CONTAINER", &options.container, "Only this container"},
                  {"--node", &options.node, "Only this node", "NODE"},
                  {"--step", &options.step, "Only this step, or the pod of this name", "STEP"},
                  {"-f,--follow", &options.follow, "Go on until the job ends"}},
    .run = show_logs,
});

}  // namespace
}  // namespace brolga::ctl

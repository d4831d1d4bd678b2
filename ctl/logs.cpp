#include "runtime/pod/logs.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <map>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "runtime/jobs.hpp"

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

std::vector<PodLog> chosen_logs(const std::string& directory) {
    std::vector<PodLog> logs = runtime::pod_logs(directory, options.job);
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
        const Fd file = open_file(path, O_RDONLY);
        off_t& position = positions_[path];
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

private:
    std::map<std::string, off_t> positions_;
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

int show_logs() {
    const uint32_t job = options.job == "local" ? 0 : runtime::parse_job_id(options.job);
    const std::string directory = runtime::pod_log_directory(current_variables());
    Printer printer;
    // A shared filesystem tells nobody of another host's writes. Slurm is asked less often.
    constexpr int looks_per_question = 10;
    bool goes_on = options.follow;
    for (int look = 0;; ++look) {
        if (goes_on && job != 0 && look % looks_per_question == 0) {
            goes_on = is_running(job);
        }
        const std::vector<PodLog> logs = chosen_logs(directory);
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

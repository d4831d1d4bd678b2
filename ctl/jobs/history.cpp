// history: what the user's past jobs ran.

#include <fmt/chrono.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/json.hpp"
#include "ctl/table.hpp"
#include "join/save_target.hpp"
#include "runtime/history/files.hpp"

namespace brolga::ctl {
namespace {

using Entries = std::vector<runtime::HistoryEntry>;

struct {
    std::string job;
    bool json = false;
    bool edf = false;
} given;

std::string step_name(const runtime::HistoryEntry& entry) {
    return fmt::format("{}.{}", entry.job, entry.step);
}

Entries chosen_entries() {
    Entries entries = runtime::read_history(current_variables());
    if (given.job.empty()) {
        return entries;
    }
    std::erase_if(entries, [](const runtime::HistoryEntry& entry) {
        return given.job != std::to_string(entry.job) && given.job != step_name(entry) &&
               given.job != entry.alias;
    });
    if (entries.empty()) {
        throw Error("your history has no container for the job " + quote(given.job),
                    "\"brolga history\" lists those that it has; a step is listed if it was its "
                    "job's first with an environment");
    }
    return entries;
}

void print_edf(const Entries& entries) {
    const runtime::HistoryEntry& entry = entries.front();
    if (entries.size() > 1) {
        std::vector<std::string> names;
        std::transform(entries.begin(), entries.end(), std::back_inserter(names), step_name);
        log::warn(
            fmt::format("the job ran {} environments, and this is the first; choose one as {}",
                        names.size(), joined(names, " or ")));
    }
    if (struct stat now{};
        entry.digest.empty() &&
        (stat(entry.image.c_str(), &now) != 0 || join::file_version(now) != entry.file_version)) {
        log::warn(
            fmt::format("the image file {} has been changed or removed since", quote(entry.image)));
    }
    fmt::print("# The environment of step {}.\n{}", step_name(entry), entry.edf);
}

void print_entries(const Entries& entries) {
    const auto cell = [](std::string text) {
        std::replace_if(
            text.begin(), text.end(), [](unsigned char letter) { return letter < ' '; }, '?');
        return text.empty() ? "-" : text;
    };
    Json list = Json::array();
    std::vector<std::vector<std::string>> rows{
        {"JOB", "STEP", "STARTED", "EDF", "IMAGE", "DIGEST"}};
    for (const runtime::HistoryEntry& entry : entries) {
        list.push_back({{"job", entry.job},
                        {"array_element", text_or_null(entry.alias)},
                        {"step", entry.step},
                        {"job_name", text_or_null(entry.job_name)},
                        {"cluster", text_or_null(entry.cluster)},
                        {"started", fmt::format("{:%FT%TZ}", fmt::gmtime(entry.time))},
                        {"edf", text_or_null(entry.edf_name)},
                        {"image", entry.image},
                        {"digest", text_or_null(entry.digest)}});
        rows.push_back({entry.alias.empty() ? std::to_string(entry.job) : entry.alias, entry.step,
                        fmt::format("{:%F %R}", fmt::localtime(entry.time)), cell(entry.edf_name),
                        cell(entry.image), cell(entry.digest.substr(0, 19))});
    }
    if (given.json) {
        print_json(list);
    } else {
        print_table(rows);
    }
}

int history() {
    if (given.edf && (given.job.empty() || given.json)) {
        throw UsageError("--edf needs a job, and does not go with --json",
                         "write \"brolga history --edf JOBID\"");
    }
    (given.edf ? print_edf : print_entries)(chosen_entries());
    return 0;
}

const Registration registration({
    .name = "history",
    .group = "Jobs",
    .summary = "List the images and environments that your jobs have run",
    .examples = {"brolga history", "brolga history --edf 4711 > again.toml"},
    .arguments = {{"JOBID", &given.job, "Only this job, or this JOBID.STEP"},
                  {"--json", &given.json, "Print JSON"},
                  {"--edf", &given.edf, "Print an EDF that runs the same environment again"}},
    .run = history,
});

}  // namespace
}  // namespace brolga::ctl

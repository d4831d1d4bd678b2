// How Slurm loads the plugin, and reaching a partition's nodes.

#include <fmt/core.h>
#include <glob.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <thread>

#include "base/layout.hpp"
#include "base/text.hpp"
#include "ctl/doctor/doctor.hpp"
#include "plugin/command_line/settings.hpp"

namespace brolga::ctl::doctor {

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;

constexpr const char* plugin_path = "lib/slurm/spank_brolga.so";
constexpr size_t nodes_at_once = 32;
constexpr int deepest_include = 8;

struct Line {
    std::string place;
    Words words;
};

Words matching_files(const fs::path& pattern) {
    glob_t found{};
    glob(pattern.c_str(), 0, nullptr, &found);
    Words files(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return files;
}

/// slurm.conf or plugstack.conf, without comments and with what it includes.
std::vector<Line> read_lines(const fs::path& path, int depth = 0) {
    if (depth > deepest_include) {
        throw Error(quote(path.string()) + " includes itself", "remove that \"include\" line");
    }
    std::vector<Line> lines;
    int number = 0;
    for (std::string text : split(read_file_if_exists(path, 16 << 20).value_or(""), '\n', true)) {
        ++number;
        std::replace(text.begin(), text.end(), '\t', ' ');
        Words words = split(trim(text.substr(0, text.find('#'))), ' ');
        if (words.size() == 2 && strcasecmp(words[0].c_str(), "include") == 0) {
            for (const std::string& included : matching_files(path.parent_path() / words[1])) {
                const std::vector<Line> more = read_lines(included, depth + 1);
                lines.insert(lines.end(), more.begin(), more.end());
            }
        } else if (!words.empty()) {
            lines.push_back({fmt::format("{}:{}", path.string(), number), std::move(words)});
        }
    }
    return lines;
}

/// Empty if this machine has no slurm.conf.
fs::path find_plugstack() {
    const Words candidates{value_or(current_variables(), "SLURM_CONF"), "/etc/slurm/slurm.conf",
                           "/run/slurm/conf/slurm.conf",
                           fs::path(find_tool("srun")).parent_path() / "../etc/slurm.conf"};
    for (const fs::path conf : candidates) {
        if (access(conf.c_str(), F_OK) != 0) {
            continue;
        }
        std::string name = "plugstack.conf";
        for (const Line& line : read_lines(conf)) {
            const Words setting = split(joined(line.words, ""), '=');
            if (setting.size() == 2 && strcasecmp(setting[0].c_str(), "PlugStackConfig") == 0) {
                name = setting[1];
            }
        }
        return conf.parent_path() / name;
    }
    return {};
}

std::vector<Line> lines_loading(const fs::path& plugstack, std::string_view name) {
    std::vector<Line> lines = read_lines(plugstack);
    std::erase_if(lines, [&](const Line& line) {
        const std::string file = line.words.size() < 2 ? "" : fs::path(line.words[1]).filename();
        return !file.starts_with(std::string(name) + ".");
    });
    return lines;
}

plugin::Settings settings_on(const Line& line) {
    return plugin::parse_settings({line.words.begin() + 2, line.words.end()});
}

void check_plugin_file(Check& check, const Line& line) {
    const std::string& path = line.words[1];
    const std::string ours = installed_path(plugin_path);
    struct stat status {};
    std::error_code absent;
    if (access(path.c_str(), R_OK) != 0 || stat(path.c_str(), &status) != 0) {
        throw SystemError(line.place + ": cannot read " + quote(path), errno,
                          "write this path there: " + ours);
    }
    if (status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        check.warn("others than root can change " + quote(path) + ", which slurmd loads as root",
                   "give the installation to root, with mode 755");
    }
    if (!fs::equivalent(path, ours, absent)) {
        check.warn(line.place + ": this plugin is not from the installation that is being checked",
                   "write " + ours + " there, or run the other installation's \"brolga doctor\"");
    }
}

void check_plugstack(Check& check, const fs::path& plugstack, std::string& site_directory) {
    const std::vector<Line> lines = lines_loading(plugstack, "spank_brolga");
    if (lines.empty()) {
        throw Error(quote(plugstack.string()) + " does not load Brolga's plugin",
                    "add the line: required " + installed_path(plugin_path));
    }
    const Line& line = lines[0];
    if (lines.size() > 1) {
        throw Error(fmt::format("{} loads the plugin again, after {}", lines[1].place, line.place),
                    "remove one of the lines");
    }
    if (line.words[0] != "required") {
        check.warn(line.place + ": Slurm carries on without an optional plugin that fails",
                   "begin the line with \"required\"");
    }
    // Slurm looks for a bare name in its PluginDir; the next check shows whether it finds it.
    if (line.words[1].starts_with('/')) {
        check_plugin_file(check, line);
    }
    plugin::Settings settings = settings_on(line);
    site_directory = settings.site_directory;
    settings.groups.clear();  // Only a mistake counts here, whoever is asking.
    plugin::check_access(settings, "");
    if (settings.pyxis_options == true && !lines_loading(plugstack, "spank_pyxis").empty()) {
        check.warn("Pyxis is loaded too, and both offer the --container-* options",
                   "remove pyxis_options=on from " + line.place);
    }
    for (const Line& other : read_lines(plugstack)) {
        if (other.words.size() > 1 && other.words[1].starts_with('/') &&
            access(other.words[1].c_str(), F_OK) != 0) {
            check.warn(fmt::format("{}: there is no {}, so every srun prints errors", other.place,
                                   quote(other.words[1])),
                       "remove that line");
        }
    }
    check.pass(line.place);
}

/// Slurm itself is the judge: it refuses a plugin that was built for another release.
void check_plugin_loads(Check& check, const std::string& srun) {
    const std::string release(trim(ask({find_tool("sinfo"), "--version"}).out));
    const Output help = ask({srun, "--help"});
    if (help.out.find("[brolga]") == std::string::npos) {
        throw complaint("srun does not load the plugin", help,
                        fmt::format("build Brolga with the headers of {}: each major release of "
                                    "Slurm needs its own build",
                                    release));
    }
    if (const std::string slurmd = find_tool("slurmd"); !slurmd.empty()) {
        const std::string daemon(trim(ask({slurmd, "-V"}).out));
        if (daemon.substr(0, daemon.rfind('.')) != release.substr(0, release.rfind('.'))) {
            throw Error(fmt::format("srun is {}, but slurmd is {}", release, daemon),
                        "one plugin cannot serve both: finish upgrading this node");
        }
    }
    check.pass(release + " loads it");
}

/// `state` is as sinfo gives it, with a "*" for a node that does not respond.
Findings check_node(const std::string& partition, const std::string& node, const std::string& state,
                    const Words& command, const std::function<Findings(const Output&)>& parse) {
    Findings findings;
    Check::run(findings, "node", [&](Check& check) {
        const Words usable{"idle", "mixed", "allocated", "completing", "planned"};
        if (std::find(usable.begin(), usable.end(), state.substr(0, state.find_first_of("+-"))) ==
            usable.end()) {
            return check.warn("not checked, as it is " + state, "run \"brolga doctor\" on it");
        }
        Command job{.argv = {find_tool("srun"), "--partition=" + partition, "--nodelist=" + node,
                             "--nodes=1", "--ntasks=1", "--time=10", "--immediate=60", "--mpi=none",
                             "--chdir=/", "--job-name=brolga-doctor", "--quiet"},
                    .env = current_variables()};
        job.argv.insert(job.argv.end(), command.begin(), command.end());
        const Output output = run(job, Deadline::after(15min));
        if (output.err.find("Unable to allocate resources") != std::string::npos) {
            const Error refusal = complaint(
                "not checked", output,
                "try again when it is free, with SLURM_ACCOUNT or SLURM_RESERVATION if need be");
            return check.warn(refusal.what(), refusal.hint());
        }
        findings = parse(output);
    });
    // Slurm's name for a node need not be its host name.
    for (Finding& finding : findings) {
        finding.node = node;
    }
    return findings;
}

}  // namespace

std::string check_slurm(Findings& findings) {
    const std::string srun = find_tool("srun");
    std::string site_directory;
    bool has_slurm = false;
    const bool configured = Check::run(findings, "plugstack.conf", [&](Check& check) {
        const fs::path plugstack = srun.empty() ? "" : find_plugstack();
        has_slurm = !plugstack.empty();
        if (!has_slurm) {
            return check.skip("found no srun, or no slurm.conf; \"brolga run\" needs neither");
        }
        check_plugstack(check, plugstack, site_directory);
    });
    if (has_slurm && configured) {
        Check::run(findings, "plugin", [&](Check& check) { check_plugin_loads(check, srun); });
    }
    return site_directory;
}

std::string environment_option() {
    const std::vector<Line> lines = lines_loading(find_plugstack(), "spank_brolga");
    return (lines.empty() ? plugin::Settings() : settings_on(lines[0])).option;
}

Findings check_partition(const std::string& partition, const Words& command,
                         const std::function<Findings(const Output&)>& parse) {
    if (getenv("SLURM_JOB_ID") != nullptr) {
        throw UsageError("--partition starts jobs of its own, so it cannot run within one",
                         "to check this job's nodes: srun brolga doctor --step");
    }
    const Output listing =
        ask({"sinfo", "--noheader", "--Node", "--partition=" + partition, "--format=%N %T"});
    const Words nodes = split(listing.out, '\n');
    if (listing.status != 0) {
        throw complaint("cannot list the partition's nodes", listing, "see \"scontrol ping\"");
    }
    if (nodes.empty()) {
        throw Error("the partition " + quote(partition) + " does not exist, or has no nodes",
                    "\"sinfo\" lists the partitions");
    }
    std::vector<Findings> reports(nodes.size());
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> workers;
    while (workers.size() < std::min(nodes_at_once, nodes.size())) {
        workers.emplace_back([&] {
            for (size_t index = next++; index < nodes.size(); index = next++) {
                const Words fields = split(nodes[index], ' ');
                reports[index] =
                    check_node(partition, fields.front(), fields.back(), command, parse);
            }
        });
    }
    workers.clear();
    Findings findings;
    for (const Findings& report : reports) {
        findings.insert(findings.end(), report.begin(), report.end());
    }
    return findings;
}

}  // namespace brolga::ctl::doctor

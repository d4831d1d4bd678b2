#include "runtime/host_commands.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/slurm_arguments.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

std::string choose_program(const std::string& called, const Variables& variables,
                           const join::Step& step, bool allow_slurm_commands) {
    const std::vector<std::string> prologs = task_prologs(step);
    // A later step in a named container can bring a prolog of its own.
    const bool is_later_prolog = allow_slurm_commands && called.starts_with('/') &&
                                 value_or(variables, "SLURM_SCRIPT_CONTEXT") == "prolog_task";
    const std::string name = std::filesystem::path(called).filename();
    const bool is_slurms = std::count(slurm_commands.begin(), slurm_commands.end(), name) > 0;
    if (std::count(prologs.begin(), prologs.end(), called) > 0 || (is_later_prolog && !is_slurms)) {
        return called;
    }
    if (!allow_slurm_commands || !is_slurms) {
        throw Error(quote(called) + " is not one of the host's commands that containers may run");
    }
    const std::string path = fmt::format("{}:{}", value_or(step.variables, "PATH"), system_path);
    const auto found = find_program(name, path);
    if (!found) {
        throw Error(fmt::format("{} is not installed on this node", name));
    }
    return *found;
}

/// The host's programs cannot load the image's libraries.
constexpr std::array loader_variables{"LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT"};

/// The process in the container for which a command is run.
struct Caller {
    pid_t pid;
    std::string directory;
    Variables variables;

    std::string absolute(const std::string& path) const {
        return (std::filesystem::path(directory) / path).lexically_normal();
    }
    /// A path on the host for any of its files.
    std::string reach(const std::string& path) const {
        return fmt::format("/proc/{}/root{}", pid, absolute(path));
    }
};

/// Slurm's commands open files on the host, where a mounted one can have another path.
void translate_paths(std::vector<std::string>& argv, const Caller& caller, const Mounts& mounts) {
    const size_t end = visit_slurm_options(argv, [&](const std::string& name, std::string& value) {
        constexpr std::array<std::string_view, 8> with_paths{
            "-o", "--output", "-e", "--error", "-i", "--input", "--environment", "--edf"};
        const bool is_jobs_directory =
            !argv[0].ends_with("/srun") && (name == "-D" || name == "--chdir");
        if (value.starts_with('/') &&
            (is_jobs_directory || std::count(with_paths.begin(), with_paths.end(), name) > 0)) {
            value = path_on_host(value, mounts).value_or(value);
        }
    });
    for (size_t at = end; argv[0].ends_with("/sbatch") && at < argv.size(); ++at) {
        std::error_code absent;
        const std::string script = caller.absolute(argv[at]);
        if (!is_within(script, "/dev") && !is_within(script, "/proc") &&
            std::filesystem::is_regular_file(caller.reach(script), absent)) {
            argv[at] = path_on_host(script, mounts).value_or(caller.reach(script));
            return;
        }
    }
}

/// Lets a step keep what its script has exported or changed to, as a bare step would, although the
/// image and the EDF otherwise beat the job.
void pass_on_script_changes(Command& srun, const Caller& caller, const Container& container) {
    std::map<std::string, bool> is_set;
    for (const std::string& entry : split(value_or(srun.env, join::script_names_variable), ' ')) {
        is_set[entry.substr(entry[0] == '-' ? 1 : 0)] = entry[0] != '-';
    }
    const join::Changes changes = join::Changes::between(container.variables, caller.variables);
    for (const auto& [name, value] : changes.set) {
        is_set[name] = true;
    }
    for (const std::string& name : changes.unset) {
        is_set[name] = false;
    }
    std::string directory = caller.directory;
    visit_slurm_options(srun.argv, [&](const std::string& name, std::string& value) {
        if (name == "-D" || name == "--chdir") {
            directory = caller.absolute(value);
            value = path_on_host(directory, container.mounts).value_or(srun.directory);
        }
        for (const auto& entry : parse_variables(split(name == "--export" ? value : "", ','))) {
            is_set[entry.first] = true;
        }
    });

    std::vector<std::string> names;
    for (const auto& [name, set] : is_set) {
        if (!name.starts_with("SLURM") && !name.starts_with("PMI") &&
            name.find(' ') == std::string::npos) {
            names.push_back(set ? name : "-" + name);
        }
    }
    srun.env[join::script_names_variable] = joined(names, " ");
    for (const std::string name : loader_variables) {
        if (const auto own = changes.set.find(name); own != changes.set.end()) {
            srun.env[join::script_value_prefix + name] = own->second;
        }
    }
    if (directory != container.working_directory) {
        srun.env[join::script_directory_variable] = directory;
    }
}

/// Slurm hands a command's limits on to its tasks.
void take_limits_of(pid_t pid) {
    for (int number = 0; number < RLIM_NLIMITS; ++number) {
        const auto resource = static_cast<__rlimit_resource>(number);
        if (rlimit limit{}; prlimit(pid, resource, nullptr, &limit) == 0) {
            setrlimit(resource, &limit);
        }
    }
}

Command host_command(const wire::Message& message, pid_t pid, const join::Step& step,
                     const Container& container, bool allow_slurm_commands) {
    const wire::Words& words = message.words;
    const Caller caller{pid, words.at(2), join::unpack_variables(words.at(1))};
    Command command{
        .argv = join::unpack_words(words.at(0)),
        .env = variables_for_host(caller.variables, step.variables, container.variables),
        .directory = path_on_host(caller.directory, container.mounts).value_or(step.directory),
        .die_with_parent = true,
        .prepare = [pid] { take_limits_of(pid); }};
    const std::string program = command.argv.at(0) =
        choose_program(command.argv.at(0), command.env, step, allow_slurm_commands);
    if (program.ends_with("/srun") || program.ends_with("/sbatch") ||
        program.ends_with("/salloc")) {
        if (program.ends_with("/srun")) {
            pass_on_script_changes(command, caller, container);
        }
        translate_paths(command.argv, caller, container.mounts);
    }
    command.env["PWD"] = command.directory;
    umask(parse_number<mode_t>(words.at(3)).value_or(022));
    const wire::Words numbers = join::unpack_words(words.at(4));
    for (size_t index = 0; index < numbers.size(); ++index) {
        command.fds[parse_number<uint8_t>(numbers[index]).value_or(0)] =
            message.fds.at(index).get();
    }
    return command;
}

}  // namespace

Variables variables_for_host(Variables inside, const Variables& job, const Variables& container) {
    const auto restore = [&](const std::string& name) {
        inside.erase(name);
        if (const auto original = job.find(name); original != job.end()) {
            inside.insert(*original);
        }
    };
    const join::Changes changes = join::Changes::between(job, container);
    for (const auto& [name, value] : changes.set) {
        if (const auto now = inside.find(name); now != inside.end() && now->second == value) {
            restore(name);
        }
    }
    for (const std::string& name : changes.unset) {
        if (!inside.contains(name) && !name.starts_with("SLURM_BROLGA_")) {
            restore(name);
        }
    }
    for (const char* name : loader_variables) {
        restore(name);
    }
    return inside;
}

void serve_host_command(int connection, const join::Step& step, const Container& container,
                        bool allow_slurm_commands) {
    auto message = wire::receive(connection, Deadline::after(60s));
    if (!message) {
        return;
    }
    Process process;
    try {
        process = spawn(host_command(*message, wire::peer_of(connection).pid, step, container,
                                     allow_slurm_commands));
    } catch (const std::exception& error) {
        wire::send(connection, {"failure", describe(error)});
        return;
    }
    message.reset();
    while (wait_readable({process.fd(), connection}, Deadline::never()) == 1) {
        const auto signal = wire::receive(connection, Deadline::after(5s));
        if (!signal) {
            return;
        }
        process.signal(parse_number<int>(signal->words[0]).value_or(0));
    }
    const int status = process.wait(Deadline::never()).value_or(1);
    const int signal = process.fatal_signal();
    wire::send(connection,
               {signal != 0 ? "signal" : "exit", std::to_string(signal != 0 ? signal : status)});
}

}  // namespace brolga::runtime

#include "runtime/relay/host_commands.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "edf/slurm_variables.hpp"
#include "runtime/common/request.hpp"
#include "runtime/relay/slurm_paths.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

std::string choose_program(const std::string& called, const join::Step& step,
                           bool allow_slurm_commands) {
    if (called == step.task_prolog && exists_on_host(called)) {
        return called;
    }
    const std::string name = std::filesystem::path(called).filename();
    const bool is_slurms = std::count(slurm_commands.begin(), slurm_commands.end(), name) > 0;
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

/// The options of the installed release and of its plugins, from the command itself.
SlurmOptions ask_for_options(const Command& command) {
    Command question{.argv = {command.argv[0], "--version"}, .env = command.env};
    question.env.emplace(join::list_options_variable, "1");
    const Output answer = run(question, Deadline::after(60s));
    SlurmOptions options = read_slurm_options(answer.out);
    if (options.empty()) {
        throw Error(fmt::format("{} did not list its options, so its paths cannot be translated{}",
                                quote(command.argv[0]),
                                answer.err.empty() ? "" : fmt::format(": {}", trim(answer.err))),
                    "it must load Brolga's plugin; \"brolga doctor\" on the node checks that");
    }
    return options;
}

/// Reads to the end, unless the stand-in gets a signal first, as from a terminal's Ctrl-C.
std::string read_script(int fd, int connection) {
    std::string text;
    std::array<char, 1 << 16> buffer{};
    while (text.size() <= script_limit) {
        if (wait_readable({connection, fd}, Deadline::never()) == 0) {
            throw Error("sbatch was interrupted while it was reading its script");
        }
        const ssize_t count = read(fd, buffer.data(), buffer.size());
        if (count == 0) {
            return text;
        }
        if (count < 0 && errno != EAGAIN) {
            throw SystemError("sbatch cannot read its script");
        }
        text.append(buffer.data(), std::max<ssize_t>(count, 0));
    }
    throw Error("sbatch's script is larger than Slurm allows");
}

/// Lets a step or a job keep what its script has exported or changed to, as a bare one would,
/// although the image and the EDF otherwise beat the job.
void pass_on_script_changes(Command& command, const Caller& caller, const Container& container,
                            const std::string& directory) {
    std::map<std::string, bool> is_set;
    for (const std::string& entry :
         split(value_or(command.env, join::script_names_variable), ' ')) {
        is_set[entry.substr(entry[0] == '-' ? 1 : 0)] = entry[0] != '-';
    }
    const join::Changes changes = join::Changes::between(container.variables, caller.variables);
    for (const auto& [name, value] : changes.set) {
        is_set[name] = true;
        command.env.erase(join::exported_prefix + name);
        if (edf::is_loader_variable(name)) {
            command.env[join::script_value_prefix + name] = value;
        }
    }
    for (const std::string& name : changes.unset) {
        is_set[name] = false;
        command.env.erase(join::exported_prefix + name);
    }
    std::vector<std::string> names;
    for (const auto& [name, set] : is_set) {
        if (!edf::is_job_variable(name) && !edf::is_rank_variable(name) &&
            name.find(' ') == std::string::npos) {
            names.push_back(fmt::format("{}{}", set ? "" : "-", name));
        }
    }
    command.env[join::script_names_variable] = joined(names, " ");
    if (directory != container.working_directory) {
        command.env[join::script_directory_variable] = directory;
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

/// Workflow tools clear Slurm's variables before they submit, and do not mean the host by that.
void keep_request(Command& command, const join::Step& step, const Container& container) {
    if (!command.env.contains(join::request_variable)) {
        command.env[join::request_variable] = step.request;
        if (const auto name = step.variables.find(join::named_variable);
            name != step.variables.end() && command.env.contains("SLURM_JOB_ID")) {
            command.env.insert(*name);
        }
    }
    // A step that has only named its container has no image to hand on to another job.
    std::string& request = command.env[join::request_variable];
    const bool leaves_job =
        !command.argv[0].ends_with("/srun") || !command.env.contains("SLURM_JOB_ID");
    if (leaves_job && request == step.request && request != container.request &&
        !decode_request(request).environment.image) {
        request = container.request;
    }
    // The container that this step has had to create is there for those that it starts.
    if (request == step.request && step.variables.contains(join::named_variable)) {
        if (Request own = decode_request(request); own.name_flag == NameFlag::create) {
            own.name_flag = NameFlag::automatic;
            request = encode(own);
        }
    }
}

Process start_host_command(const wire::Message& message, int connection, const join::Step& step,
                           const Container& container, bool allow_slurm_commands) {
    const wire::Words& words = message.words;
    const pid_t pid = wire::peer_of(connection).pid;
    const Caller caller{fmt::format("/proc/{}/root", pid), words.at(2),
                        parse_variables(join::unpack_words(words.at(1))), container.mounts};
    Command command{
        .argv = join::unpack_words(words.at(0)),
        .env = variables_for_host(caller.variables, step.variables, container.variables),
        .directory = path_on_host(caller.directory, container.mounts).value_or(step.directory),
        .die_with_parent = true,
        .prepare = [pid] { take_limits_of(pid); }};
    const wire::Words numbers = join::unpack_words(words.at(4));
    for (size_t index = 0; index < numbers.size(); ++index) {
        command.fds[parse_number<uint8_t>(numbers[index]).value_or(0)] =
            message.fds.at(index).get();
    }
    command.argv.at(0) = choose_program(command.argv.at(0), step, allow_slurm_commands);
    keep_request(command, step, container);

    Fd script;
    const auto read_descriptor = [&](int number) {
        const auto given = command.fds.find(number);
        std::string text = given != command.fds.end() ? read_script(given->second, connection) : "";
        script = make_memory_file(text);
        command.fds[number] = script.get();
        return text;
    };
    const std::string directory =
        translate_paths(command, {caller, step.variables, ask_for_options, read_descriptor});
    if (starts_tasks(command)) {
        pass_on_script_changes(command, caller, container, directory);
    }
    command.env["PWD"] = command.directory;
    umask(parse_number<mode_t>(words.at(3)).value_or(022));
    return spawn(command);
}

void answer_stand_in(int connection, const join::Step& step, const Container& container,
                     bool allow_slurm_commands) {
    auto message = wire::receive(connection, Deadline::after(60s));
    if (!message) {
        return;
    }
    Process process;
    try {
        process = start_host_command(*message, connection, step, container, allow_slurm_commands);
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
        if (!inside.contains(name) && !name.starts_with("SLURM_BROLGA_") &&
            !name.starts_with(join::pyxis_prefix)) {
            restore(name);
        }
    }
    // The host's programs cannot load the image's libraries.
    std::erase_if(inside, [](const auto& entry) { return edf::is_loader_variable(entry.first); });
    std::copy_if(job.begin(), job.end(), std::inserter(inside, inside.end()),
                 [](const auto& entry) { return edf::is_loader_variable(entry.first); });
    return inside;
}

void serve_host_command(int listener, const join::Step& step, const Container& container,
                        bool allow_slurm_commands) {
    if (const Fd connection = wire::accept_own(listener)) {
        fork_process([&] {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            answer_stand_in(connection.get(), step, container, allow_slurm_commands);
            return 0;
        }).release();
    }
}

}  // namespace brolga::runtime

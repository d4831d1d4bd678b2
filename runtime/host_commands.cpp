#include "runtime/host_commands.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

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

/// sbatch reads its script on the host, where a mounted file can have another path.
void translate_script(std::vector<std::string>& argv, const Mounts& mounts) {
    for (auto word = argv.begin() + 1; word != argv.end(); ++word) {
        const auto outside = word->starts_with('/') ? path_on_host(*word, mounts) : std::nullopt;
        std::error_code absent;
        if (outside && std::filesystem::is_regular_file(*outside, absent)) {
            *word = *outside;
            return;
        }
    }
}

Command host_command(const wire::Message& message, const join::Step& step,
                     const Container& container, bool allow_slurm_commands) {
    const wire::Words& words = message.words;
    Command command{
        .argv = join::unpack_words(words.at(0)),
        .env = variables_for_host(join::unpack_variables(words.at(1)), step.variables,
                                  container.variables),
        .directory = path_on_host(words.at(2), container.mounts).value_or(step.directory),
        .die_with_parent = true};
    command.argv.at(0) =
        choose_program(command.argv.at(0), command.env, step, allow_slurm_commands);
    if (command.argv[0].ends_with("/sbatch")) {
        translate_script(command.argv, container.mounts);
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
    // The host's programs cannot load the image's libraries.
    for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT"}) {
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
        process = spawn(host_command(*message, step, container, allow_slurm_commands));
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

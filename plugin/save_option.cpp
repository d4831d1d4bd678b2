#include "plugin/save_option.hpp"

#include <cstdio>
#include <cstdlib>

#include "base/atomic_file.hpp"
#include "base/layout.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "join/ending.hpp"
#include "join/protocol.hpp"
#include "join/save_target.hpp"
#include "plugin/slurm_options.hpp"

namespace brolga::plugin::save_option {

namespace {

std::string destination;
std::string pending;
/// Exists only while the node has not finished its save.
std::string changes;
pid_t srun = 0;

/// Empty unless the option names a file.
std::string named_file() {
    const std::string path = value_or(current_variables(), join::save_variable);
    return path.ends_with('/') ? "" : path;
}

std::string file_of(const std::string& step) {
    return step.empty()
               ? named_file()
               : join::image_path(value_or(current_variables(), join::save_variable), step);
}

std::string kept_hint(const std::string& path) {
    return "the changes are kept: " + join::restore_hint(path);
}

int replace(int status) {
    const bool only_changes = pending.ends_with(join::changes_suffix);
    const Command command{
        .argv = only_changes ? std::vector<std::string>{installed_path("bin/brolga"), "restore",
                                                        "--remove", pending, destination}
                             : std::vector<std::string>{installed_path(join::helper_program),
                                                        "replace", destination, pending},
        .env = current_variables(),
        .fds = {{2, 2}}};
    if (status == 0) {
        Process helper = spawn(command);
        if (helper.wait(Deadline::never()) == 0) {
            return 0;
        }
        if (helper.fatal_signal() != 0) {
            report_error(join::unexpected_end("the process that finishes the save", helper));
        }
    }
    if (access(pending.c_str(), F_OK) != 0) {
        return 1;
    }
    throw Error(
        quote(destination) + " was not written" + (status != 0 ? ", as the step failed" : ""),
        only_changes ? kept_hint(pending) : "the step's container is saved as " + quote(pending));
}

int conclude(int status) {
    // srun gives 0 if it stops waiting for a task that outlives its grace time.
    if (status == 0 && access(changes.c_str(), F_OK) == 0) {
        throw Error("the step was ended before its container was saved", kept_hint(changes));
    }
    return pending.empty() ? 0 : replace(status);
}

void finish(int status, void* /*unused*/) {
    if (getpid() == srun && guarded_main([&] { return conclude(status); }) != 0 && status == 0) {
        std::fflush(nullptr);
        _exit(1);
    }
}

}  // namespace

void check(bool is_salloc) {
    unsetenv(join::save_replaces_variable);
    if (const std::string path = named_file(); !path.empty()) {
        const auto image = join::image_to_replace(path);
        if (is_salloc) {
            setenv(join::save_replaces_variable, join::file_version(image).c_str(), 1);
        }
    }
}

void defer_replacement(const std::string& step) {
    if (!pending.empty()) {
        return;
    }
    destination = file_of(step);
    struct stat older {};
    const bool exists = stat(destination.c_str(), &older) == 0;
    if (destination.empty() ||
        (exists && join::is_earlier_steps_image(older, current_variables()))) {
        return;
    }
    const std::string token = random_token().substr(8);
    // Under --wait, Slurm would take a task that is still saving for a straggler, and kill it.
    if (kills_stragglers()) {
        pending = destination + "." + token + join::changes_suffix;
    } else if (exists) {
        pending = join::path_beside(destination, token);
    } else {
        return;
    }
    setenv(join::save_pending_variable, pending.c_str(), 1);
}

void conclude_at_exit(const std::string& step) {
    if (const std::string path = file_of(step); srun == 0 && !(path.empty() && pending.empty())) {
        changes = join::changes_path(path, step, current_variables());
        srun = getpid();
        // Unlike SPANK's exit, it is told the status. It runs before Slurm unloads the plugin.
        on_exit(finish, nullptr);
    }
}

}  // namespace brolga::plugin::save_option

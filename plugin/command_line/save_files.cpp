#include "plugin/command_line/save_files.hpp"

#include "base/atomic_file.hpp"
#include "base/layout.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "join/ending.hpp"
#include "join/protocol.hpp"
#include "join/save_target.hpp"

namespace brolga::plugin {

namespace {

std::string kept_hint(const std::string& path) {
    return "the changes are kept: " + join::restore_hint(path);
}

int replace(const std::string& destination, const std::string& pending, int status) {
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

}  // namespace

std::string save_destination(const Variables& variables, const std::string& step) {
    const std::string path = value_or(variables, join::save_variable);
    return step.empty() && path.ends_with('/') ? "" : join::image_path(path, step);
}

std::string pending_save_file(const std::string& destination, const Variables& variables,
                              bool kills_stragglers) {
    struct stat older {};
    const bool exists = stat(destination.c_str(), &older) == 0;
    if (destination.empty() || (exists && join::is_earlier_steps_image(older, variables))) {
        return "";
    }
    const std::string token = random_token().substr(8);
    // Under --wait, Slurm would take a task that is still saving for a straggler, and kill it.
    if (kills_stragglers) {
        return destination + "." + token + join::changes_suffix;
    }
    return exists ? join::path_beside(destination, token) : "";
}

int conclude_save(const SaveFiles& files, int status) {
    // srun gives 0 if it stops waiting for a task that outlives its grace time.
    if (status == 0 && access(files.changes.c_str(), F_OK) == 0) {
        throw Error("the step was ended before its container was saved", kept_hint(files.changes));
    }
    return files.pending.empty() ? 0 : replace(files.destination, files.pending, status);
}

}  // namespace brolga::plugin

#include "plugin/save_option.hpp"

#include <cstdio>
#include <cstdlib>

#include "base/atomic_file.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "join/ending.hpp"
#include "join/protocol.hpp"
#include "join/save_target.hpp"

namespace brolga::plugin::save_option {

namespace {

std::string destination;
std::string pending;
pid_t srun = 0;

/// Empty unless the option names a file.
std::string named_file() {
    const std::string path = value_or(current_variables(), join::save_variable);
    return path.ends_with('/') ? "" : path;
}

int replace(int status) {
    if (status != 0) {
        if (access(pending.c_str(), F_OK) == 0) {
            throw Error(quote(destination) + " is not replaced, as the step failed",
                        "the step's container is saved as " + quote(pending));
        }
        return status;
    }
    Process helper =
        spawn({.argv = {installed_path(join::helper_program), "replace", destination, pending},
               .fds = {{2, 2}}});
    const int outcome = helper.wait(Deadline::never()).value_or(1);
    if (helper.fatal_signal() != 0) {
        throw join::unexpected_end("the process that replaces " + quote(destination), helper);
    }
    return outcome;
}

void finish(int status, void* /*unused*/) {
    if (getpid() == srun && guarded_main([&] { return replace(status); }) != 0 && status == 0) {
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

void defer_replacement() {
    destination = named_file();
    struct stat older {};
    if (pending.empty() && stat(destination.c_str(), &older) == 0 &&
        !join::is_earlier_steps_image(older, current_variables())) {
        pending = join::path_beside(destination, random_token().substr(8));
        setenv(join::save_pending_variable, pending.c_str(), 1);
    }
}

void replace_at_exit() {
    if (!pending.empty()) {
        srun = getpid();
        // Unlike SPANK's exit, it is told the status. It runs before Slurm unloads the plugin.
        on_exit(finish, nullptr);
    }
}

}  // namespace brolga::plugin::save_option

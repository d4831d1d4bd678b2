#include "plugin/save_option.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.hpp"
#include "join/save_target.hpp"
#include "plugin/command_line/save_files.hpp"
#include "plugin/slurm_options.hpp"

namespace brolga::plugin::save_option {

namespace {

SaveFiles files;
pid_t srun = 0;

void finish(int status, void* /*unused*/) {
    if (getpid() == srun && guarded_main([&] { return conclude_save(files, status); }) != 0 &&
        status == 0) {
        std::fflush(nullptr);
        _exit(1);
    }
}

}  // namespace

void check(bool is_salloc) {
    unsetenv(join::save_replaces_variable);
    if (const std::string path = save_destination(current_variables(), ""); !path.empty()) {
        const auto image = join::image_to_replace(path);
        if (is_salloc) {
            setenv(join::save_replaces_variable, join::file_version(image).c_str(), 1);
        }
    }
}

void defer_replacement(const std::string& step) {
    if (!files.pending.empty()) {
        return;
    }
    files.destination = save_destination(current_variables(), step);
    files.pending = pending_save_file(files.destination, current_variables(), kills_stragglers());
    if (!files.pending.empty()) {
        setenv(join::save_pending_variable, files.pending.c_str(), 1);
    }
}

void conclude_at_exit(const std::string& step) {
    const std::string path = save_destination(current_variables(), step);
    if (srun == 0 && !(path.empty() && files.pending.empty())) {
        files.changes = join::changes_path(path, step, current_variables());
        srun = getpid();
        // Unlike SPANK's exit, it is told the status. It runs before Slurm unloads the plugin.
        on_exit(finish, nullptr);
    }
}

}  // namespace brolga::plugin::save_option

#include "runtime/results/save.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <csignal>
#include <thread>

#include "base/text.hpp"
#include "join/save_target.hpp"
#include "parallax/image_file/image_file.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/results/changes_file.hpp"
#include "runtime/results/output_file.hpp"
#include "runtime/results/worker.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// A step that lives this long after SIGTERM was not being ended by Slurm.
constexpr auto longest_grace = 10min;

bool has_pending_termination() {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGTERM) == 1;
}

}  // namespace

std::string save_label(uint32_t job, uint32_t step) {
    return step == join::batch_step ? std::to_string(job)
                                    : fmt::format("{}.{}", job, step_label(step));
}

std::string requested_save_path(const join::Step& step) {
    const std::string path = value_or(step.variables, join::save_variable);
    const bool is_shared = step.step == join::batch_step && !path.ends_with('/') &&
                           value_or(step.variables, "SLURM_ARRAY_TASK_COUNT", "1") != "1";
    return is_shared
               ? join::path_beside(path, value_or(step.variables, "SLURM_ARRAY_JOB_ID") + "_" +
                                             value_or(step.variables, "SLURM_ARRAY_TASK_ID"))
               : path;
}

Save::Save(Container container, const join::Step& step, const std::string& path,
           const std::string& writer)
    : container_(std::move(container)),
      variables_(step.variables),
      label_(save_label(step.job, step.step)),
      writer_(writer),
      path_(join::image_path(path, label_)),
      changes_path_(join::changes_path(path_, label_, variables_)) {}

void Save::keep_changes_from_now() {
    background_.stop();
    background_ = fork_worker([&] {
        const Deadline end = Deadline::after(longest_grace);
        bool announced = false;
        for (std::chrono::milliseconds pause = 500ms; !end.passed(); pause += pause / 4) {
            if (write_changes_file(false, false) && !std::exchange(announced, true)) {
                say("the changes so far are kept: " + join::restore_hint(changes_path_));
            }
            std::this_thread::sleep_for(pause);
        }
        return 0;
    });
}

std::string Save::keep_changes() const {
    write_changes_file(true, false);
    return "its changes are kept: " + join::restore_hint(changes_path_);
}

void Save::finish(bool succeeded) {
    succeeded = succeeded && background_.pid() <= 0;
    background_.stop();
    sweep_partial_files(path_, writer_);
    const bool exists = access(path_.c_str(), F_OK) == 0;
    const bool spares_older = exists && !succeeded;
    try {
        if (!write_changes_file(!spares_older, true)) {
            throw Error(quote(path_) + " stays as it is, as the step failed, and changed nothing");
        }
    } catch (const Error& error) {
        throw Error(fmt::format("the container was not saved: {}", error.what()), error.hint());
    }
    try {
        // A task can act on Slurm's SIGTERM, and end well, before ours has arrived.
        if (spares_older || (exists && has_pending_termination())) {
            throw Error(quote(path_) + " stays as it is, as the step failed or was told to end");
        }
        const std::string path = choose_path();
        if (path != path_ && path.ends_with(join::changes_suffix)) {
            replace_image(path, changes_path_);
            return;
        }
        write_image(path);
    } catch (const Error& error) {
        throw Error(fmt::format("the container was not saved whole: {}", error.what()),
                    "its changes are kept: " + join::restore_hint(changes_path_));
    }
    unlink(changes_path_.c_str());
}

bool Save::write_changes_file(bool even_if_none, bool is_last) const {
    OutputFile file(path_, writer_);
    work_beside_keeper(container_, [&] {
        const Baseline baseline = read_baseline(container_);
        const Changes changes = find_changes(container_, baseline, variables_);
        if (is_last && !changes.in_home.empty()) {
            say("warning: files in the home are not saved, such as " + quote(changes.in_home));
        }
        if (changes.any || even_if_none) {
            write_changes(container_, baseline, changes, file.fd());
        }
    });
    if (lseek(file.fd(), 0, SEEK_END) == 0) {
        return false;
    }
    file.publish(changes_path_);
    return true;
}

std::string Save::choose_path() const {
    const auto older = join::image_to_replace(path_);
    if (older && join::is_earlier_steps_image(*older, variables_)) {
        std::string beside = join::path_beside(path_, label_);
        say(fmt::format("{} is an earlier step's, so this one is saved as {}", quote(path_),
                        quote(beside)));
        return beside;
    }
    return value_or(variables_, join::save_pending_variable, path_);
}

void Save::write_image(const std::string& path) const {
    OutputFile file(path_, writer_);
    const Fd changes = open_file(changes_path_, O_RDONLY);
    work_beside_keeper(
        container_,
        [&] {
            const std::string base = read_baseline(container_).image_file;
            apply_changes({.path = base, .offset = parallax::open_image_file(base).offset},
                          changes.get(), changes_path_, file.fd());
        },
        // After SIGKILL nobody could say it.
        [&] {
            say(fmt::format("saving {}; should that be cut short, {}", quote(path_),
                            join::restore_hint(changes_path_)));
        });
    join::image_to_replace(path);
    file.publish(path);
}

void Save::say(const std::string& text) const {
    const std::string line = fmt::format("brolga: {}: {}\n", join::node_name(variables_), text);
    // The save matters more than the message, which fails if srun has gone.
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace brolga::runtime

#include "runtime/supervisor/supervisor.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "join/ending.hpp"
#include "join/lifeline.hpp"
#include "runtime/bytecode/schedule.hpp"
#include "runtime/common/account.hpp"
#include "runtime/history/files.hpp"
#include "runtime/jobs/slurm_jobs.hpp"
#include "runtime/relay/host_commands.hpp"
#include "runtime/results/leftovers.hpp"
#include "runtime/results/output_file.hpp"
#include "runtime/results/save.hpp"
#include "runtime/results/worker.hpp"
#include "runtime/submit/options.hpp"
#include "runtime/supervisor/crash_report.hpp"
#include "runtime/supervisor/image_server.hpp"
#include "runtime/supervisor/kill_namespace.hpp"
#include "runtime/supervisor/launch_record.hpp"
#include "runtime/supervisor/layer_directory.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// A `brolga` command has no job of its own, but one in a step's first task stands for that step.
join::Step as_slurm_step(join::Step step) {
    const auto number = [&](const char* name) {
        return parse_number<uint32_t>(value_or(step.variables, name));
    };
    if (step.job == 0 && number("SLURM_PROCID").value_or(0) == 0) {
        step.job = number("SLURM_JOB_ID").value_or(0);
        step.step =
            number("SLURM_STEP_ID")
                .value_or(number("SLURM_PROCID") ? join::batch_step : join::interactive_step);
    }
    return step;
}

class Supervisor {
public:
    Supervisor(Supervision& supervision, const edf::Site& site, LaunchRecord& record)
        : supervision_(supervision),
          site_(site),
          record_(record),
          layer_(site.runtime.writable_dir),
          host_socket_(wire::make_socket()),
          image_server_(supervision.step) {}
    Supervisor(const Supervisor&) = delete;
    Supervisor& operator=(const Supervisor&) = delete;

    ~Supervisor() {
        try {
            stop();
        } catch (const std::exception& error) {
            report_error(error);
        }
    }

    /// False if the step ended first.
    bool start() {
        fork_keeper();
        // proctrack/linuxproc signals us but not the waiting tasks, which still have slurmstepd's
        // name.
        const Fd cancelled = catch_signals({SIGTERM});
        while (!is_ready_) {
            const auto event =
                wait_readable({cancelled.get(), supervision_.lifeline.get(), channel_.get()},
                              Deadline::after(activity_.limit));
            if (!event) {
                throw Error(fmt::format("gave up after {} s while {}", activity_.limit.count(),
                                        activity_.activity),
                            "an admin can look for what hangs, or raise Brolga's [timeouts]");
            }
            if (*event == 0) {
                throw Error("cancelled while " + activity_.activity);
            }
            if (*event == 1) {
                return false;
            }
            wire::Message message = hear_keeper();
            std::visit([&](auto&& each) { note(std::forward<decltype(each)>(each), message); },
                       join::decode_any<KeeperEvent>(message.words));
        }
        return true;
    }

    void serve() {
        bytecode_.begin(ready_.container, ready_.ticket.pid);
        wire::send(supervision_.asker.get(), supervision_.describes ? join::encode(ready_.container)
                                                                    : join::encode(ready_.ticket));
        supervision_.asker.reset();
        if (supervision_.outlasts_step) {
            // The step that lent us its stderr cannot end while we have it open.
            dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
        }
        if (ready_.ticket.pid == 0) {
            return;
        }
        record_.send(site_.runtime.syslog_socket, "started");
        historian_ = start_historian();
        if (supervision_.saver) {
            save_.emplace(ready_.container, supervision_.step,
                          requested_save_path(supervision_.step),
                          save_label(supervision_.step.job, supervision_.step.step));
        }
        while (serve_next_event()) {
            if (historian_.pid() > 0) {
                historian_.wait(Deadline::after({}));
            }
            image_server_.reap_sender();
            reap_orphans();
        }
        keep_results();
        // A task was killed before it could ask.
        if (save_) {
            save_->finish(false);
        }
        bytecode_.finish();
        image_server_.finish(ready_.needs_graceful_stop);
        has_ended_well_ = pause_ == 0ms;
        if (ready_.needs_graceful_stop) {
            shutdown(channel_.get(), SHUT_WR);
            keeper_.wait(Deadline::after(site_.timeouts.stop));
        }
    }

    bool has_lost_files() const { return has_lost_files_; }

private:
    void note(ActivityBegan event, wire::Message&) { activity_ = std::move(event); }
    void note(ImportBegan, wire::Message&) { importing_ = true; }
    void note(ImageMarked event, wire::Message&) {
        importing_ = false;
        image_marks_.push_back(std::move(event.mark));
    }
    void note(ImageFileOpened event, wire::Message&) {
        retired_images_.push_back(std::move(event.retired_path));
    }
    void note(Isolated, wire::Message& message) { user_namespace_ = std::move(message.fds.at(0)); }
    void note(const InboxMade& event, wire::Message& message) {
        image_server_.note(event, std::move(message.fds));
    }
    void note(const ServerStarted& event, wire::Message& message) {
        image_server_.note(event, std::move(message.fds));
    }
    void note(const RecordField& event, wire::Message&) { record_.add(event.key, event.value); }
    void note(Ready event, wire::Message&) {
        ready_ = std::move(event);
        is_ready_ = true;
    }

    /// A child, as the home may hang. It works while the tasks do, and on one node only.
    Process start_historian() const {
        const join::Step step = as_slurm_step(supervision_.step);
        const auto& request = supervision_.request;
        // A step that only names its container adds nothing to the entry of the one that began it.
        if (step.job == 0 || !request || !request->environment.image ||
            value_or(step.variables, "SLURM_NODEID", "0") != "0") {
            return {};
        }
        return fork_worker([&] {
            dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
            Variables variables = step.variables;
            if (!variables.contains("HOME")) {
                variables["HOME"] = own_account().home;
            }
            return add_to_history(describe_step(step, *request, ready_.container), variables) ? 0
                                                                                              : 1;
        });
    }

    /// False once the container is no longer wanted.
    bool serve_next_event() {
        const Fd terminated = catch_signals({SIGTERM});
        // The first that is ready is served, and any user can keep the listener ready: it is last.
        enum Event : size_t {
            keeper,
            lifeline,
            saver,
            termination,
            harvest,
            host_command,
            inquiry,
            time
        };
        switch (
            wait_readable({channel_.get(), supervision_.lifeline.get(), supervision_.saver.get(),
                           terminated.get(), bytecode_.timer(),
                           user_namespace_ ? host_socket_.get() : -1, supervision_.listener.get()},
                          next_keeping_)
                .value_or(time)) {
        case keeper:
            join::check_answer(hear_keeper().words);
            return true;
        case saver:
            answer_saver();
            return true;
        case termination:
            if (signalfd_siginfo caught{};
                read(terminated.get(), &caught, sizeof caught) > 0 && save_) {
                save_->keep_changes_from_now();
            }
            // Most steps end at once, and then once is enough.
            pause_ = 250ms;
            next_keeping_ = Deadline::after(pause_);
            [[fallthrough]];
        case harvest:
            bytecode_.harvest_meanwhile();
            return true;
        case time:
            keep_results_so_far();
            return true;
        case host_command:
            serve_host_command(host_socket_.get(), supervision_.step, ready_.container,
                               site_.runtime.slurm_commands && supervision_.serves_slurm_commands);
            return true;
        case inquiry:
            if (const Fd connection = wire::accept_own(supervision_.listener.get())) {
                wire::send(connection.get(), join::encode(ready_.container));
            }
            return true;
        default:
            return false;
        }
    }

    void ask_for_time() {
        if (!std::exchange(has_asked_for_time_, true)) {
            join::ask_for_time(supervision_.lifeline.get());
        }
    }

    void archive() {
        keep_leftovers(supervision_.step, ready_.container, ready_.ticket.directory,
                       [&] { ask_for_time(); });
    }

    /// The SIGKILL that ends a step's grace time ends us too.
    void keep_results_so_far() {
        try {
            archive();
        } catch (const std::exception& error) {
            report_error(error);
        }
        pause_ *= 2;
        next_keeping_ = pause_ < 10min ? Deadline::after(pause_) : Deadline::never();
    }

    void keep_results() {
        try {
            archive();
        } catch (const std::exception& error) {
            report_error(error);
            has_lost_files_ = true;
            // Its tasks have ended, so there is no other way to fail it.
            if (supervision_.step.job != 0 && !supervision_.outlasts_step) {
                cancel_step(supervision_.step.job, supervision_.step.step);
            }
        }
    }

    void answer_saver() {
        const Fd saver = std::move(supervision_.saver);
        const auto request = wire::receive(saver.get(), Deadline::after(10s));
        if (!request || !save_) {
            return;
        }
        try {
            save_->finish(join::decode<join::SaveNow>(request->words).step_succeeded);
            wire::send(saver.get(), join::encode(join::Saved{}));
        } catch (const std::exception& error) {
            wire::send(saver.get(), join::failure(error));
        }
        save_.reset();
    }

    void fork_keeper() {
        join::SocketPair sockets = join::make_socket_pair();
        keeper_ = fork_process([&] {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            setpgid(0, 0);
            block_signals();
            for (Fd* fd : {&sockets.ours, &supervision_.asker, &supervision_.lifeline,
                           &supervision_.listener, &supervision_.saver}) {
                fd->reset();
            }
            try {
                const Request request = supervision_.request
                                            ? std::move(*supervision_.request)
                                            : decode_request(supervision_.step.request);
                const SupervisorChannel channel(sockets.theirs.get());
                channel.record("edf", named_edf(request.job_options).value_or(""));
                supervision_.keeper({supervision_.step, request, site_, supervision_.outlasts_step,
                                     layer_.path(), host_socket_.get(), channel,
                                     supervision_.command.empty() ? supervision_.step.arguments
                                                                  : supervision_.command});
            } catch (const std::exception& error) {
                wire::send(sockets.theirs.get(), join::failure(error));
            }
            return 0;
        });
        channel_ = std::move(sockets.ours);
    }

    wire::Message hear_keeper() {
        auto message = wire::receive(channel_.get(), Deadline::after(10s));
        if (!message) {
            throw join::unexpected_end("the process that keeps the container", keeper_);
        }
        return std::move(*message);
    }

    /// Leaves the keeper, the historian and the sender to their own owners.
    void reap_orphans() const {
        siginfo_t child{};
        while (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid != 0 &&
               child.si_pid != keeper_.pid() && child.si_pid != historian_.pid() &&
               child.si_pid != image_server_.sender()) {
            waitpid(std::exchange(child.si_pid, 0), nullptr, 0);
        }
    }

    /// Podman's state is in memory that goes with the namespaces, so its own clean-up is not
    /// needed.
    void stop() {
        save_.reset();
        if (importing_) {
            keeper_.signal(SIGTERM);
            wait_readable({keeper_.fd()}, Deadline::after(2s));
        }
        if (keeper_.pid() > 0 && !ready_.needs_graceful_stop) {
            kill(-keeper_.pid(), SIGKILL);
        }
        // A process that waits for the unserved mount may be unable to die until that is dropped.
        if (image_server_.has_mount() &&
            kill_namespace(user_namespace_.get(), Deadline::after(1s))) {
            image_server_.shelve_mount();
        } else if (user_namespace_) {
            image_server_.drop_mount();
            kill_namespace(user_namespace_.get(), Deadline::after(site_.timeouts.stop));
        }
        keeper_.stop();
        // A keeper that is killed cannot let go of its images itself.
        for (const std::string& mark : image_marks_) {
            unlink(mark.c_str());
        }
        for (const std::string& path : retired_images_) {
            remove_if_unused(path);
        }
        if (historian_.pid() > 0) {
            historian_.wait(Deadline::after(2s));
        }
        if (has_ended_well_) {
            image_server_.await_broadcast([&] { ask_for_time(); });
        }
        reap_orphans();
    }

    Supervision& supervision_;
    const edf::Site& site_;
    LaunchRecord& record_;
    LayerDirectory layer_;
    Fd host_socket_;
    ImageServer image_server_;
    Process keeper_;
    Process historian_;
    Fd channel_;
    Fd user_namespace_;
    ActivityBegan activity_{"starting", site_.timeouts.start};
    Ready ready_;
    std::vector<std::string> image_marks_;
    /// The names that the container's image files get if a save replaces them.
    std::vector<std::string> retired_images_;
    std::optional<Save> save_;
    BytecodeSchedule bytecode_;
    Deadline next_keeping_ = Deadline::never();
    std::chrono::milliseconds pause_{};
    bool has_asked_for_time_ = false;
    /// Its tasks have ended, and not because Slurm is ending the step.
    bool has_ended_well_ = false;
    bool importing_ = false;
    bool is_ready_ = false;
    bool has_lost_files_ = false;
};

/// To the task that is waiting for the container, or else on the step's stderr.
void tell_step(const std::exception& error, const Supervision& supervision) {
    if (supervision.asker) {
        wire::send(supervision.asker.get(), join::failure(error));
        return;
    }
    // When Slurm kills a step, our turn comes a moment after the keeper's, and there is nothing to
    // say.
    std::this_thread::sleep_for(100ms);
    const std::string node = join::node_name(supervision.step.variables);
    fmt::print(stderr, "brolga: {}: {}", node, describe(error));
}

/// To the step, and to whoever else is waiting for the container.
void report(const std::exception& error, const Supervision& supervision) {
    const wire::Words failure = join::failure(error);
    // Only as many as can be waiting already, since any user can keep connecting.
    for (int answered = 0;
         answered <= SOMAXCONN && wait_readable({supervision.listener.get()}, Deadline::after(0s));
         ++answered) {
        wire::send(wire::accept_own(supervision.listener.get()).get(), failure);
    }
    tell_step(error, supervision);
}

}  // namespace

int supervise(Supervision supervision) {
    // Only the lifeline ends a container: not the terminal, nor signals sent to the whole step.
    block_signals();
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    report_own_crash([&](int signal) {
        tell_step(join::ended_by_signal("Brolga's helper", signal), supervision);
    });
    int status = 0;
    try {
        const edf::Site site = edf::load_site(supervision.step.site_directory);
        LaunchRecord record(supervision.step);
        Supervisor supervisor(supervision, site, record);
        try {
            if (supervisor.start()) {
                supervisor.serve();
                status = supervisor.has_lost_files() ? 1 : 0;
            } else {
                record.send(site.runtime.syslog_socket, "cancelled");
            }
        } catch (const std::exception& error) {
            record.send(site.runtime.syslog_socket, "failed", error.what());
            // Before the clean-up, which kills the tasks and so ends the step's output.
            report(error, supervision);
        }
    } catch (const std::exception& error) {
        report(error, supervision);
    }
    join::say_done(supervision.lifeline.get());
    return status;
}

}  // namespace brolga::runtime

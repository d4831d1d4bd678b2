#include "runtime/supervisor.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "runtime/host_commands.hpp"
#include "runtime/launch_record.hpp"
#include "runtime/layer_directory.hpp"
#include "runtime/namespaces.hpp"
#include "runtime/save.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

class Supervisor {
public:
    Supervisor(Supervision& supervision, const edf::Site& site, LaunchRecord& record)
        : task_(supervision),
          site_(site),
          record_(record),
          layer_(site.runtime.writable_dir),
          host_socket_(wire::make_socket()) {}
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
        std::string activity = "starting";
        auto limit = site_.timeouts.start;
        // proctrack/linuxproc signals us but not the waiting tasks, which still have slurmstepd's
        // name.
        const Fd cancelled = catch_signals({SIGTERM});
        while (true) {
            const auto event = wait_readable(
                {cancelled.get(), task_.lifeline.get(), channel_.get()}, Deadline::after(limit));
            if (!event) {
                throw Error(fmt::format("gave up after {} s while {}", limit.count(), activity),
                            "an admin can look for what hangs, or raise Brolga's [timeouts]");
            }
            if (*event == 0) {
                throw Error("cancelled while " + activity);
            }
            if (*event == 1) {
                return false;
            }
            wire::Message message = hear_keeper();
            const wire::Words& words = message.words;
            if (words[0] == "phase") {
                activity = words.at(1);
                limit = std::chrono::seconds(parse_number<long>(words.at(2)).value_or(0));
            } else if (words[0] == "importing") {
                importing_ = true;
            } else if (words[0] == "record") {
                record_.add(words.at(1), words.at(2));
            } else if (words[0] == "holding") {
                importing_ = false;
                image_marks_.push_back(words.at(1));
            } else if (words[0] == "isolated") {
                user_namespace_ = std::move(message.fds.at(0));
            } else {
                join::expect(words, "ready", 3);
                ticket_ = join::decode_ticket(join::unpack_words(words[1]));
                description_ = words[2];
                graceful_ = !words[3].empty();
                return true;
            }
        }
    }

    void serve() {
        wire::send(task_.asker.get(), task_.held ? description() : join::encode(ticket_));
        task_.asker.reset();
        if (task_.held) {
            // The step that lent us its stderr cannot end while we have it open.
            dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
        }
        if (ticket_.pid == 0) {
            return;
        }
        record_.send(site_.runtime.syslog_socket, "started");
        const int host_socket = user_namespace_ ? host_socket_.get() : -1;
        while (true) {
            const auto event = wait_readable(
                {channel_.get(), task_.lifeline.get(), task_.listener.get(), host_socket},
                Deadline::never());
            if (event == 0) {
                join::check_answer(hear_keeper().words);
            } else if (event == 1) {
                break;
            } else if (event == 2) {
                wire::send(wire::accept_own(task_.listener.get()).get(), description());
            } else {
                run_host_command();
            }
            reap_orphans();
        }
        if (!task_.held) {
            save_if_asked(task_.step, unpack_container(description_));
        }
        if (graceful_) {
            shutdown(channel_.get(), SHUT_WR);
            keeper_.wait(Deadline::after(site_.timeouts.stop));
        }
    }

private:
    void fork_keeper() {
        join::SocketPair sockets = join::make_socket_pair();
        keeper_ = fork_process([&] {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            setpgid(0, 0);
            for (Fd* fd : {&sockets.ours, &task_.asker, &task_.lifeline, &task_.listener}) {
                fd->reset();
            }
            try {
                const Request request =
                    task_.request ? std::move(*task_.request) : decode_request(task_.step.request);
                task_.keeper({task_.step, request, site_, task_.held, layer_.path(),
                              host_socket_.get(), sockets.theirs.get()});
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
            throw Error("the process that keeps the container was killed",
                        "if the step ran out of memory, give it more with --mem");
        }
        return std::move(*message);
    }

    wire::Words description() const { return {"container", description_}; }

    void run_host_command() {
        const Fd connection = wire::accept_own(host_socket_.get());
        if (!connection) {
            return;
        }
        fork_process([&] {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            serve_host_command(connection.get(), task_.step, unpack_container(description_),
                               site_.runtime.slurm_commands);
            return 0;
        }).release();
    }

    /// Leaves the keeper to its own owner.
    void reap_orphans() const {
        siginfo_t child{};
        while (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid != 0 &&
               child.si_pid != keeper_.pid()) {
            waitpid(std::exchange(child.si_pid, 0), nullptr, 0);
        }
    }

    /// Podman's state is in memory that goes with the namespaces, so its own clean-up is not
    /// needed.
    void stop() {
        if (importing_) {
            keeper_.signal(SIGTERM);
            wait_readable({keeper_.fd()}, Deadline::after(2s));
        }
        if (keeper_.pid() > 0 && !graceful_) {
            kill(-keeper_.pid(), SIGKILL);
        }
        if (user_namespace_) {
            kill_namespace(user_namespace_.get(), Deadline::after(site_.timeouts.stop));
        }
        keeper_.stop();
        // A keeper that is killed cannot let go of its images itself.
        for (const std::string& mark : image_marks_) {
            unlink(mark.c_str());
        }
        reap_orphans();
    }

    Supervision& task_;
    const edf::Site& site_;
    LaunchRecord& record_;
    LayerDirectory layer_;
    Fd host_socket_;
    Process keeper_;
    Fd channel_;
    Fd user_namespace_;
    join::Ticket ticket_;
    std::string description_;
    std::vector<std::string> image_marks_;
    bool importing_ = false;
    bool graceful_ = false;
};

/// To whoever is waiting for the container, or else on the step's stderr.
void report(const std::exception& error, const Supervision& supervision) {
    const wire::Words failure = join::failure(error);
    while (wait_readable({supervision.listener.get()}, Deadline::after(0s))) {
        wire::send(wire::accept_own(supervision.listener.get()).get(), failure);
    }
    if (supervision.asker) {
        wire::send(supervision.asker.get(), failure);
        return;
    }
    // When Slurm kills a step, our turn comes a moment after the keeper's, and there is nothing to
    // say.
    std::this_thread::sleep_for(100ms);
    const std::string node = value_or(supervision.step.variables, "SLURMD_NODENAME", host_name());
    fmt::print(stderr, "brolga: {}: {}", node, describe(error));
}

}  // namespace

void supervise(Supervision supervision) {
    // Only the lifeline ends a container: not the terminal, nor signals sent to the whole step.
    block_signals();
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    try {
        const edf::Site site = edf::load_site(supervision.step.site_directory);
        LaunchRecord record(supervision.step);
        Supervisor supervisor(supervision, site, record);
        try {
            if (supervisor.start()) {
                supervisor.serve();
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
    send(supervision.lifeline.get(), "", 1, MSG_NOSIGNAL);
}

}  // namespace brolga::runtime

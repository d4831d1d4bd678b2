#include "runtime/keeper.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <cctype>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "guest/guest.hpp"
#include "hooks/hooks.hpp"
#include "runtime/furnish.hpp"
#include "runtime/namespaces.hpp"
#include "runtime/plan.hpp"
#include "runtime/podman.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;

/// Podman and shells set these for the one process that they start.
bool is_incidental(std::string_view name) {
    return name == "_" || name == "SHLVL" || name == "PWD" || name == "OLDPWD" ||
           name == "HOSTNAME" || name == "TERM" || name == "container";
}

/// Shells drop names such as "BASH_FUNC_module%%" without meaning to unset them.
bool is_shell_name(const std::string& name) {
    return std::all_of(name.begin(), name.end(), [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '_';
    });
}

/// Lets the supervisor interrupt an import, which then removes its partial files.
void allow_interruption() {
    std::signal(SIGTERM, [](int) { parallax::interrupted = true; });
    sigset_t terminate;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &terminate, nullptr);
}

/// One container's start, in the order of `start`.
class Launch {
public:
    Launch(const Assignment& assignment, const Plan& plan)
        : assignment_(assignment),
          step_(assignment.step),
          site_(assignment.site),
          plan_(plan),
          filesystems_(site_),
          run_{.account = own_account(),
               .remap_root = plan.request.remap_root,
               .writable = plan.environment.writable.value},
          container_{.keeper = getpid(), .request = step_.request, .image = plan.image()} {}

    void start(log::PhaseTimer& timer) {
        choose_mounts();
        isolate();
        wire::send(assignment_.channel, {"isolated"}, {open_namespace(getpid(), "user").get()});
        umask(022);
        container_.directory = run_.directory = make_private_directory();
        container_.root = run_.root =
            filesystems_.mount_root(plan_.image(), run_.directory, assignment_.layer);
        run_.bindings = stage(mounts_, run_.directory, filesystems_);
        timer.finished("mount");

        choose_variables();
        furnish();
        const Fd listener = install_guest();
        wire_hooks();
        timer.finished("prepare");

        assignment_.report_phase("waiting for Podman, its hooks or the image's entrypoint",
                                 site_.timeouts.start);
        run_podman(listener.get());
        reader_ = {};
        timer.finished("podman");
        unmask_kernel_files();
    }

    void keep(log::PhaseTimer& timer) {
        const join::Ticket ticket = make_ticket(plan_.environment, step_, container_);
        container_.variables = step_.variables;
        join::changes_for(ticket, step_.variables).apply_to(container_.variables);
        container_.working_directory = ticket.directory;
        const bool graceful = has_poststop_hooks(run_.hooks_directories);
        timer.finished("ticket");
        assignment_.report_ready(ticket, container_, graceful);
        assignment_.watch(container_, filesystems_.servers(), [&] { plan_.held.renew(); });

        anchor_.reset();
        podman_.wait(Deadline::after(site_.timeouts.stop));
    }

private:
    void choose_mounts() {
        mounts_ = container_.mounts = effective_mounts(plan_.environment.mounts);
        if (!assignment_.held) {
            const Mounts own = step_mounts(step_, mounts_);
            mounts_.insert(mounts_.end(), own.begin(), own.end());
            mounts_ = effective_mounts(mounts_);
        }
    }

    void choose_variables() {
        run_.variables = starting_variables(plan_.environment, step_.variables, plan_.image());
        std::erase_if(run_.variables, [](const auto& entry) {
            const std::string& name = entry.first;
            return !podman_can_carry(name, entry.second) || name.starts_with("SLURM_BROLGA_") ||
                   name == "SLURM_EDF_EXPANDED" || name == "PMI_FD";
        });
        run_.variables.emplace("HOME", run_.account.home);
    }

    void furnish() {
        const Fd root = open_file(run_.root, O_PATH | O_DIRECTORY);
        check_targets(root.get(), container_.mounts);
        add_account(root.get(), run_.account, run_.variables["HOME"]);
        for (const std::string& path : add_scratch_directories(root.get(), run_.variables)) {
            if (!run_.writable && !is_under_mount(path, mounts_)) {
                // A bind of the layer's own directory stays writable when the root does not.
                const Fd directory = open_in_root(root.get(), path, O_PATH);
                run_.bindings.push_back(
                    {fs::read_symlink(fmt::format("/proc/self/fd/{}", directory.get())), path});
            }
        }
        if (step_.job != 0 && site_.runtime.slurm_commands) {
            container_.furnishings = add_slurm_commands(root.get());
        }
        const std::string& workdir = plan_.image().config.workdir;
        run_.working_directory = workdir.starts_with('/') ? workdir : "/";
        make_directories_in_root(root.get(), run_.working_directory);
    }

    /// Gives the socket on which the anchor will report.
    Fd install_guest() {
        const auto outside = [&](const char* path) { return run_.directory + path; };
        fs::create_directory(outside(guest::directory));
        // A copy, so that an upgrade of Brolga does not change a running container.
        fs::copy_file(installed_path("libexec/brolga/brolga-guest"), outside(guest::program));
        Fd listener = wire::make_socket();
        if (!wire::listen_on(listener.get(), outside(guest::anchor_socket)) ||
            !wire::listen_on(assignment_.host_socket, outside(guest::host_socket))) {
            throw SystemError("cannot make the container's sockets");
        }
        run_.bindings.push_back({outside(guest::directory), guest::directory, {"ro"}});
        container_.furnishings.emplace_back(guest::directory);

        const parallax::ImageConfig& config = plan_.image().config;
        run_.command = config.launcher;
        if (runs_entrypoint()) {
            run_.command.insert(run_.command.end(), config.entrypoint.begin(),
                                config.entrypoint.end());
        }
        run_.command.insert(run_.command.end(), {guest::program, "anchor"});
        return listener;
    }

    bool runs_entrypoint() const {
        const auto& entrypoint = plan_.image().config.entrypoint;
        return plan_.environment.entrypoint.value && !entrypoint.empty() && !entrypoint[0].empty();
    }

    void wire_hooks() {
        hooks::Launch launch = describe_for_hooks(plan_.environment, site_, run_.variables);
        launch.state_directory = run_.directory + "/hooks";
        launch.root = run_.root;
        fs::create_directory(launch.state_directory);
        hooks::Wiring wiring = hooks::wire(launch);
        if (!wiring.hooks_directory.empty()) {
            reader_ = fork_process([&] {
                hooks::read_ahead(launch);
                return 0;
            });
        }

        // Podman and the OCI runtime take orders from annotations, which are not the user's to
        // give.
        std::erase_if(launch.annotations, [](const auto& entry) {
            return entry.first.starts_with("run.oci.") || entry.first.starts_with("io.podman.") ||
                   entry.first.starts_with("io.brolga.");
        });
        run_.annotations = std::move(wiring.annotations);
        run_.annotations.merge(launch.annotations);
        run_.devices = std::move(launch.devices);
        for (const std::string& device : wiring.devices) {
            if (std::count(run_.devices.begin(), run_.devices.end(), device) == 0) {
                run_.devices.push_back(device);
            }
        }
        run_.hooks_directories = site_.podman.hooks_dirs;
        if (!wiring.hooks_directory.empty()) {
            run_.hooks_directories.push_back(wiring.hooks_directory);
        }
        std::erase_if(run_.hooks_directories, [](const auto& path) { return !fs::exists(path); });
        if (run_.hooks_directories.empty()) {
            // Given none, Podman would fall back on its default.
            run_.hooks_directories.push_back(run_.directory + guest::directory);
        }
        hook_log_ = std::move(wiring.log_file);
    }

    void run_podman(int listener) {
        run_.direct_output = plan_.environment.switched_on("com.pyxis.entrypoint_log");
        Command command = podman_command(run_, site_);
        log::debug(shell_words(command.argv));
        const Fd output = make_memory_file();
        command.fds = {{1, output.get()}, {2, output.get()}};
        podman_ = spawn(command);

        const bool reported = wait_readable({listener, podman_.fd()}, Deadline::never()) == 0;
        anchor_ = reported ? wire::accept_own(listener) : Fd();
        const auto report =
            anchor_ ? wire::receive(anchor_.get(), Deadline::never()) : std::nullopt;
        const std::string said(trim(read_tail(output.get(), 64 << 10)));
        relay_hook_log();
        if (!report) {
            explain_failure(said);
        }
        if (!said.empty() && (log::verbose() || run_.direct_output)) {
            fmt::print(stderr, "{}\n", said);
        }
        container_.anchor = wire::peer_of(anchor_.get()).pid;
        note_additions(join::unpack_variables(report->words[0]));
    }

    /// Passes the hooks' warnings on, and throws their errors.
    void relay_hook_log() const {
        const auto text =
            hook_log_.empty() ? std::nullopt : read_file_if_exists(hook_log_, 1 << 20);
        std::vector<Error> errors;
        bool in_error = false;
        for (const std::string& line : split(text.value_or(""), '\n')) {
            if (line.starts_with("error: ")) {
                errors.emplace_back(line.substr(7));
                in_error = true;
            } else if (in_error && line.starts_with("hint: ")) {
                errors.back() = Error(errors.back().what(), line.substr(6));
            } else if (in_error && !line.starts_with("warning: ")) {
                errors.back() = Error(errors.back().what() + ("\n" + line), errors.back().hint());
            } else {
                in_error = false;
                fmt::print(stderr, "{}\n", line);
            }
        }
        if (!errors.empty()) {
            throw ErrorList(std::move(errors));
        }
    }

    [[noreturn]] void explain_failure(const std::string& output) {
        const int status = podman_.wait(Deadline::after(site_.timeouts.stop)).value_or(-1);
        const std::string shown =
            output.empty()
                ? ""
                : ":\n" + output.substr(output.size() - std::min<size_t>(output.size(), 4000));
        // Podman's own failures are 125 to 127.
        if (runs_entrypoint() && status >= 0 && status < 125) {
            throw Error(fmt::format("the image's entrypoint ({}) ended with status {} without "
                                    "running its arguments{}",
                                    shell_words(plan_.image().config.entrypoint), status, shown),
                        "set entrypoint = false, or end the entrypoint with: exec \"$@\"");
        }
        throw Error(
            fmt::format("Podman could not start the container (exit status {}){}", status, shown),
            "\"brolga run -v EDF\" shows Podman's command line");
    }

    void note_additions(const Variables& reported) {
        join::Changes& additions = container_.additions;
        additions = join::Changes::between(run_.variables, reported);
        std::erase_if(additions.set, [&](const auto& entry) {
            // Podman supplies a PATH and a HOME even where the EDF has unset them.
            const auto own = plan_.environment.env.find(entry.first);
            const bool is_own = own != plan_.environment.env.end();
            // A SIF's scripts may extend the EDF's list of paths, but not replace its value.
            const bool replaced =
                is_own && !plan_.image().config.launcher.empty() &&
                (":" + entry.second + ":").find(":" + own->second.value + ":") == std::string::npos;
            return is_incidental(entry.first) || replaced || (is_own && own->second.value.empty());
        });
        std::erase_if(additions.unset, [](const std::string& name) {
            return is_incidental(name) || !is_shell_name(name);
        });
        if (!step_.variables.contains("HOME") && !plan_.environment.env.contains("HOME")) {
            additions.set.emplace("HOME", run_.account.home);
        }
    }

    /// Rootless Podman always covers /sys/kernel, where programs look for huge pages.
    void unmask_kernel_files() const {
        if (is_under_mount("/sys/kernel", mounts_)) {
            return;
        }
        const Fd inside = open_namespace(container_.anchor, "mnt");
        const Fd outside = open_namespace(getpid(), "mnt");
        enter_namespace(inside.get());
        umount2("/sys/kernel", MNT_DETACH | UMOUNT_NOFOLLOW);
        enter_namespace(outside.get());
    }

    const Assignment& assignment_;
    const join::Step& step_;
    const edf::Site& site_;
    const Plan& plan_;
    Filesystems filesystems_;
    Mounts mounts_;
    PodmanRun run_;
    Container container_;
    std::string hook_log_;
    /// Reads ahead for the hook.
    Process reader_;
    Process podman_;
    /// The anchor, and with it the container, lives as long as this connection.
    Fd anchor_;
};

}  // namespace

void keep_container(const Assignment& assignment) {
    const edf::Site& site = assignment.site;
    log::PhaseTimer timer;
    assignment.report_phase("looking for the image in the stores", site.timeouts.start);
    const Plan plan = make_plan(assignment.step, site, [&] {
        assignment.report_phase("importing the image", site.timeouts.import);
        allow_interruption();
    });
    block_signals();
    wire::send(assignment.channel, {"holding", plan.held.mark});
    if (plan.environment.switched_on("com.sarus.perfmon")) {
        log::set_verbose(true);
    }
    timer.finished("image");
    if (!plan.environment.image) {
        assignment.report_ready(make_ticket(plan.environment, assignment.step, {}), {}, false);
        return;
    }
    assignment.report_phase("mounting the image", site.timeouts.start);
    Launch launch(assignment, plan);
    launch.start(timer);
    launch.keep(timer);
}

}  // namespace brolga::runtime

#include "runtime/keeper/container/launch.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/slurm_variables.hpp"
#include "guest/guest.hpp"
#include "hooks/oci/hook_log.hpp"
#include "join/ending.hpp"
#include "join/save_target.hpp"
#include "parallax/common/resources.hpp"
#include "runtime/bytecode/cache.hpp"
#include "runtime/common/step_files.hpp"
#include "runtime/keeper/container/pmix.hpp"
#include "runtime/keeper/container/root_setup.hpp"
#include "runtime/keeper/container/ticket.hpp"
#include "runtime/keeper/container/variables.hpp"
#include "runtime/keeper/mounts/device_directory.hpp"
#include "runtime/keeper/mounts/read_only.hpp"
#include "runtime/keeper/mounts/unasked.hpp"
#include "runtime/keeper/process/namespaces.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

/// A companion is no rank of the step, and nothing that a job's script has changed is about it.
join::Step for_companion(join::Step step) {
    std::erase_if(step.variables, [](const auto& entry) {
        const std::string& name = entry.first;
        return edf::is_rank_variable(name) || name.starts_with("SLURM_BROLGA_");
    });
    return step;
}

/// Podman mounts none where /dev is a mount. A child does it, as there is no way back to the host's
/// IPC namespace.
void show_own_queues(pid_t anchor) {
    Process child = fork_process([&] {
        enter_namespace(open_namespace(anchor, "ipc").get());
        enter_namespace(open_namespace(anchor, "mnt").get());
        mount_message_queues();
        return 0;
    });
    if (child.wait(Deadline::never()) != 0) {
        throw Error("cannot give the container its own message queues");
    }
}

}  // namespace

Launch::Launch(const KeeperInput& input, const Plan& plan, Filesystems& filesystems, Role role)
    : input_(input),
      step_(role == Role::main ? input.step : for_companion(input.step)),
      site_(input.site),
      plan_(plan),
      filesystems_(filesystems),
      role_(role),
      run_{.account = own_account(),
           .remap_root = plan.request.remap_root,
           .writable = plan.environment.writable.value,
           .unshared = plan.request.unshared},
      container_{.keeper = getpid(),
                 .request = step_.request,
                 .image = plan.image(),
                 .as_root = plan.request.remap_root,
                 .unshared = plan.request.unshared} {
    if (role == Role::main) {
        make_temporary_directory(step_);
        assignment_.emplace(input, plan.environment, plan.image(), plan.cache);
    }
    choose_mounts(role == Role::main && !plan.is_sealed
                      ? unasked_mounts(step_, plan.environment.mounts, site_)
                      : Mounts());
    hooks::load_gpu_modules();
}

void Launch::choose_mounts(Mounts unasked) {
    mounts_ = unasked_ = std::move(unasked);
    mounts_.insert(mounts_.end(), plan_.environment.mounts.begin(), plan_.environment.mounts.end());
    container_.mounts = mounts_ = effective_mounts(mounts_);
    if (role_ == Role::main && !input_.outlasts_step) {
        const Mounts own = step_mounts(step_, mounts_);
        mounts_.insert(mounts_.end(), own.begin(), own.end());
        mounts_ = effective_mounts(mounts_);
    }
}

void Launch::share(const std::string& target, const std::string& source, const pod::Pod& pod) {
    for (const edf::Mount& mount : mounts_) {
        if (mount.target == target && pod.sets(mount.origin)) {
            staged_[target] = {source, target, mount.flags};
        }
    }
}

void Launch::prepare(const std::string& directory, const std::string& layer) {
    fs::create_directory(directory);
    container_.paths = {.directory = directory,
                        .root = directory + "/root",
                        .image = directory + "/lower",
                        .upper = layer + "/upper",
                        .work = layer + "/work"};
    run_.directory = directory;
    layer_.root = run_.root = container_.paths.root;
    layer_.upper = container_.paths.upper;
    run_.variables = podman_variables(plan_, step_, run_.account.home);
    const std::string& workdir = plan_.image().config.workdir;
    run_.working_directory = workdir.starts_with('/') ? workdir : "/";
    install_guest();
    configure_hooks(true);
    if ((run_.unshared & CLONE_NEWNET) != 0 &&
        std::count(features_.begin(), features_.end(), "ssh") > 0) {
        throw Error("nobody could reach the SSH server of a container with --container-unshare=net",
                    "leave that out, or set the annotation ssh.enabled = \"false\"");
    }
    // As under Pyxis, a container with its own IPC has a /dev of its own too.
    if (foreign_.change_container || (run_.unshared & CLONE_NEWIPC) != 0) {
        run_.device_directory = directory + "/dev";
        for (Binding& device :
             make_device_directory(run_.device_directory, foreign_.device_paths)) {
            if (std::none_of(mounts_.begin(), mounts_.end(), [&](const edf::Mount& mount) {
                    return mount.target != "/dev" && is_within(device.target, mount.target);
                })) {
                run_.bindings.push_back(std::move(device));
            }
        }
    }
    stage_mounts();
}

/// Those that are not ready yet.
void Launch::stage_mounts() {
    std::vector<Binding> fresh;
    for (const edf::Mount& mount : mounts_) {
        if (!staged_.contains(mount.target)) {
            fresh.push_back(stage(mount, mounts_, run_.directory, filesystems_));
        }
    }
    seal_read_only(fresh, run_.directory);
    for (const Binding& binding : fresh) {
        staged_[binding.target] = binding;
    }
}

/// Podman has been told of the unasked mounts before anyone could see the image. It is rare that
/// one would hide something, and then Podman starts afresh.
void Launch::spare_images_files() {
    const Fd root = open_file(run_.root, O_PATH | O_DIRECTORY);
    Mounts fitting = unasked_mounts(step_, plan_.environment.mounts, site_, root.get());
    if (std::equal(fitting.begin(), fitting.end(), unasked_.begin(), unasked_.end(),
                   [](const auto& one, const auto& other) { return one.target == other.target; })) {
        return;
    }
    choose_mounts(std::move(fitting));
    stage_mounts();
    if (gate_) {
        podman_.stop();
        forget_podman_state(run_);
        spawn_podman();
    }
}

void Launch::start() {
    // Podman loads for longer than the mount takes, so it goes first. For a read-only root it
    // cannot: its mounts then depend on what the image holds.
    if (run_.writable) {
        spawn_podman();
    }
    filesystems_.mount_root(plan_.image(), container_.paths, assignment_ ? &*assignment_ : nullptr);
    if (const BytecodeCache* bytecode = assignment_ ? assignment_->bytecode() : nullptr) {
        note_bytecode_cache(*bytecode, container_, step_);
    }
    if (!unasked_.empty()) {
        spare_images_files();
    }
    prepare_root();
    if (!run_.writable) {
        spawn_podman();
    }
    gate_.reset();
    // On one CPU, it would only take time from Podman.
    if (!features_.empty() && parallax::allowed_cpus() > 1) {
        reader_ = fork_process([&] {
            hooks::read_ahead(hooked_);
            return 0;
        });
    }
}

void Launch::spawn_podman() {
    run_.direct_output = plan_.environment.switched_on("com.pyxis.entrypoint_log");
    PodmanRun run = run_;
    for (const edf::Mount& mount : mounts_) {
        run.bindings.push_back(staged_.at(mount.target));
    }
    Command command = podman_command(run, site_);
    log::debug(shell_words(command.argv));
    podman_output_ = make_memory_file();
    Pipe input = make_pipe();
    command.fds = {{0, input.read.get()}, {1, podman_output_.get()}, {2, podman_output_.get()}};
    podman_ = spawn(command);
    gate_ = std::move(input.write);
}

void Launch::await() {
    const bool reported = wait_readable({listener_.get(), podman_.fd()}, Deadline::never()) == 0;
    anchor_ = reported ? wire::accept_own(listener_.get()) : Fd();
    const auto report = anchor_ ? wire::receive(anchor_.get(), Deadline::never()) : std::nullopt;
    const std::string said(trim(read_tail(podman_output_.get(), 64 << 10)));
    if (!report && restart_without_cdi(said)) {
        return await();
    }
    hooks::relay_hook_log(hooked_.state_directory);
    if (!report) {
        explain_failure(said);
    }
    if (!said.empty() && (log::verbose() || run_.direct_output)) {
        fmt::print(stderr, "{}\n", said);
    }
    container_.anchor = wire::peer_of(anchor_.get()).pid;
    if ((run_.unshared & CLONE_NEWIPC) != 0) {
        show_own_queues(container_.anchor);
    }
    container_.additions =
        find_additions(plan_, step_, run_.variables,
                       parse_variables(join::unpack_words(report->words[0])), run_.account.home);
    if (!hooked_.use_cdi) {
        log::warn(
            "Podman cannot read this node's CDI file for its GPUs, so the driver is used "
            "without it; \"brolga doctor\" says more");
    }
    reader_ = {};
    listener_.reset();
    podman_output_.reset();
    // Each step of a named container is warned when it joins.
    if (!input_.outlasts_step) {
        warn_if_pmix_fails(container_, hooked_);
    }
}

join::Ticket Launch::issue_ticket(const Variables& added) {
    container_.additions.set.insert(added.begin(), added.end());
    join::Ticket ticket = make_ticket(plan_.environment, step_, container_, step_defaults_);
    guard_results(ticket.directory);
    return ticket;
}

void Launch::stop(Deadline deadline) {
    anchor_.reset();
    podman_.wait(deadline);
}

void Launch::prepare_root() {
    const Fd root = open_file(run_.root, O_PATH | O_DIRECTORY);
    Mounts asked_for = mounts_;
    std::erase_if(asked_for, [](const edf::Mount& mount) { return mount.origin.is_default(); });
    for (edf::Mount& mount : asked_for) {
        // A pod's volume may be a single file.
        mount.kind = edf::Mount::Kind::bind;
        mount.source = staged_.at(mount.target).source;
    }
    check_targets(root.get(), asked_for);
    std::vector<std::string> scratch{value_or(run_.variables, "TMPDIR")};
    if (!plan_.is_sealed) {
        std::string home = run_.variables["HOME"];
        if (run_.remap_root && home == roots_home) {
            home = value_or(step_.variables, "HOME", run_.account.home);
        }
        add_account(root.get(), run_.account, home);
        scratch.insert(scratch.begin(), home);
    }
    // Any step of a named container may be root.
    if (run_.remap_root || input_.outlasts_step) {
        let_apt_stay_root(root.get());
        if (run_.remap_root || run_.writable) {
            scratch.emplace_back(roots_home);
        }
    }
    for (const std::string& path : add_scratch_directories(root.get(), scratch)) {
        if (!run_.writable && !is_under_mount(path, mounts_)) {
            // A bind of the layer's own directory stays writable when the root does not.
            const Fd directory = open_in_root(root.get(), path, O_PATH);
            run_.bindings.push_back({name_of(directory), path});
        }
    }
    if (role_ == Role::main && step_.job != 0 && site_.runtime.slurm_commands) {
        add_slurm_commands(root.get());
    }
    make_directories_in_root(root.get(), run_.working_directory);
}

void Launch::install_guest() {
    const auto outside = [&](const char* path) { return run_.directory + path; };
    fs::create_directory(outside(guest::directory));
    // A copy, so that an upgrade of Brolga does not change a running container.
    fs::copy_file(installed_path("libexec/brolga/brolga-guest"), outside(guest::program));
    listener_ = wire::make_socket();
    if (!wire::listen_on(listener_.get(), outside(guest::anchor_socket)) ||
        (role_ == Role::main &&
         !wire::listen_on(input_.host_socket, outside(guest::host_socket)))) {
        throw SystemError("cannot make the container's sockets");
    }
    run_.bindings.push_back({outside(guest::directory), guest::directory, {"ro"}});

    const parallax::ImageConfig& config = plan_.image().config;
    run_.command = config.launcher;
    if (runs_entrypoint()) {
        run_.command.insert(run_.command.end(), config.entrypoint.begin(), config.entrypoint.end());
    }
    run_.command.insert(run_.command.end(), {guest::program, "anchor"});
}

bool Launch::runs_entrypoint() const {
    const auto& entrypoint = plan_.image().config.entrypoint;
    return plan_.environment.entrypoint.value && !entrypoint.empty() && !entrypoint[0].empty();
}

void Launch::configure_hooks(bool use_cdi) {
    hooked_ = describe_for_hooks(plan_.environment, site_, run_.variables);
    hooked_.state_directory = run_.directory + "/hooks";
    hooked_.root = run_.root;
    hooked_.host_home = value_or(step_.variables, "HOME", run_.account.home);
    hooked_.use_cdi = use_cdi;
    fs::create_directory(hooked_.state_directory);
    // What hooks inject is this host's, and would be in the way of a package of the same files.
    hooks::PodmanSetup setup =
        plan_.is_sealed ? hooks::PodmanSetup() : hooks::set_up_hooks(hooked_);

    // Podman and the OCI runtime take orders from annotations, which are not the user's to
    // give.
    run_.annotations = hooked_.annotations;
    std::erase_if(run_.annotations, [](const auto& entry) {
        return entry.first.starts_with("run.oci.") || entry.first.starts_with("io.podman.") ||
               entry.first.starts_with("io.brolga.");
    });
    run_.devices = hooked_.devices = std::move(setup.devices);
    run_.hook_output = hooked_.state_directory + "/output";
    write_file(run_.hook_output, "");
    const OwnHooks own{hooked_.state_directory + "/runtime.d", run_.directory + guest::program};
    run_.hooks_directories = plan_.is_sealed ? std::vector<std::string>() : site_.podman.hooks_dirs;
    log_precreate_hooks(run_.hooks_directories, own, run_.hook_output);
    run_.hooks_directories.insert(run_.hooks_directories.end(),
                                  {own.directory, setup.hooks_directory});
    foreign_ = survey_hooks(run_.hooks_directories, run_.devices);
    if (foreign_.change_container && !run_.writable) {
        make_read_only_after_hooks(own, run_.root);
        run_.hook_makes_read_only = true;
    }
    std::erase_if(run_.hooks_directories, [](const auto& path) { return !fs::exists(path); });
    if (run_.hooks_directories.empty()) {
        // Given none, Podman would fall back on its default.
        run_.hooks_directories.push_back(run_.directory + guest::directory);
    }
    features_ = std::move(setup.features);
    step_defaults_ = std::move(setup.step_defaults);
}

/// Only Podman knows whether it can read a CDI file, and asking it would delay every launch.
bool Launch::restart_without_cdi(const std::string& output) {
    if (!hooked_.use_cdi || unknown_cdi_devices(output).empty()) {
        return false;
    }
    const std::vector<std::string> tried = run_.devices;
    configure_hooks(false);
    if (run_.devices == tried) {
        return false;
    }
    podman_.wait(Deadline::after(site_.timeouts.stop));
    spawn_podman();
    gate_.reset();
    return true;
}

void Launch::explain_failure(const std::string& output) {
    const int status = podman_.wait(Deadline::after(site_.timeouts.stop)).value_or(-1);
    refuse_unknown_cdi_devices(output, plan_.environment);
    std::string shown;
    for (const std::string& text :
         {read_tail(open_file(run_.hook_output, O_RDONLY).get(), 4000),
          output.substr(output.size() - std::min<size_t>(output.size(), 4000))}) {
        if (!trim(text).empty()) {
            shown += fmt::format("{}\n{}", shown.empty() ? ":" : "", trim(text));
        }
    }
    if (podman_.fatal_signal() != 0) {
        const Error end = join::unexpected_end("Podman", podman_);
        throw Error(end.what() + shown, end.hint());
    }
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

/// Sees to it that a write which would have lasted in a bare step fails, or is kept at the end.
void Launch::guard_results(const std::string& working_directory) {
    const std::string home = value_or(run_.variables, "HOME");
    std::set<std::string> places{working_directory, run_.account.home};
    // Who points HOME at /tmp does not mean to keep it.
    if (home.starts_with('/') && home != "/tmp") {
        places.insert(home);
    }
    if (run_.remap_root || input_.outlasts_step) {
        places.insert(roots_home);
    }
    if (run_.working_directory != "/") {
        places.insert(run_.working_directory);
    }
    std::set<std::string> own = places;
    own.insert(value_or(run_.variables, "TMPDIR", "/tmp"));
    std::set<std::string> hosts = host_data_directories();
    for (std::set<std::string>* paths : {&own, &hosts}) {
        std::erase_if(*paths, [&](const auto& path) { return is_under_mount(path, mounts_); });
    }
    places.insert(hosts.begin(), hosts.end());

    const Fd image = open_file(container_.paths.image, O_PATH);
    const std::vector<StandIn> stand_ins = run_.writable && !plan_.is_sealed
                                               ? choose_stand_ins(hosts, own, image.get())
                                               : std::vector<StandIn>();
    finish_mounts(stand_ins);
    if (!plan_.environment.switched_on(edf::disposable_annotation) && !plan_.is_sealed) {
        // A save takes what is in root's home. Slurm may cut one short, but that of a `brolga run`
        // takes all except the user's home.
        if (join::saves_on_this_node(step_.variables) && !input_.outlasts_step) {
            places.erase(roots_home);
            if (step_.job == 0) {
                places = {run_.account.home, value_or(step_.variables, "HOME", run_.account.home)};
            }
        }
        layer_.places = std::move(places);
        settle_layer(layer_, runs_entrypoint());
    }
}

/// Not through Podman, as hooks may have to write where the stand-ins go.
void Launch::finish_mounts(const std::vector<StandIn>& stand_ins) const {
    const Fd inside = open_namespace(container_.anchor, "mnt");
    const Fd outside = open_namespace(getpid(), "mnt");
    enter_namespace(inside.get());
    // Rootless Podman always covers /sys/kernel, where programs look for huge pages.
    if (!is_under_mount("/sys/kernel", mounts_)) {
        umount2("/sys/kernel", MNT_DETACH | UMOUNT_NOFOLLOW);
    }
    const Fd root = open_file("/", O_PATH);
    for (const StandIn& stand_in : stand_ins) {
        add_stand_in(root.get(), stand_in);
    }
    enter_namespace(outside.get());
}

}  // namespace brolga::runtime

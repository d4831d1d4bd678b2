#include "runtime/keeper/pod/life_cycle.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <list>
#include <set>

#include "base/fd_path.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "hooks/actions/ssh_session.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/jobs/slurm_jobs.hpp"
#include "runtime/keeper/container/image_use.hpp"
#include "runtime/keeper/container/ticket.hpp"
#include "runtime/keeper/container/watch.hpp"
#include "runtime/keeper/pod/sidecars.hpp"
#include "runtime/keeper/pod/volumes.hpp"
#include "runtime/keeper/process/namespaces.hpp"
#include "runtime/layer/baseline.hpp"

namespace brolga::runtime {

namespace {

using Role = pod::Member::Role;

/// A fault in Podman or a hook does not say which container it is about.
void on_behalf_of(const Companion& companion, const std::function<void()>& step) {
    try {
        step();
    } catch (const Error& error) {
        throw companion.failure(fmt::format("cannot start: {}", error.what()), error.hint());
    }
}

class PodKeeper {
public:
    PodKeeper(const KeeperInput& input, const Plan& main, Phases& timer)
        : input_(input),
          timeouts_(input.site.timeouts),
          is_manifest_(main.request.pod.has_value()),
          pod_(main.request.pod.value_or(pod::Pod())),
          plan_(main),
          timer_(timer),
          filesystems_(input.site),
          sidecars_(input, pod_) {}

    void plan() {
        std::vector<Plan> plans;
        std::vector<std::string> digests;
        for (const pod::Member& member : pod_.members) {
            // Decoding is what checks a member's digest, pin and pull policy.
            plans.push_back(plan_supervised(
                input_, decode_request(encode(request_for(member, plan_.request)))));
            digests.push_back(member.name + "@" + plans.back().image().digest);
        }
        if (is_manifest_) {
            input_.supervisor.record("pod", joined(digests, ","));
            timer_.finished("other_images");
        }
        input_.supervisor.begin("mounting the image", timeouts_.start);
        // Nothing is made on the host until the site's policy has allowed every container.
        prepare_host_paths(pod_, input_.step.variables);
        filesystems_.show_damage(!input_.outlasts_step);
        main_.emplace(input_, plan_, filesystems_);
        for (size_t index = 0; index < plans.size(); ++index) {
            companions_.emplace_back(pod_.members[index], std::move(plans[index]), input_,
                                     filesystems_);
        }
    }

    /// Containers that have no init container between them start together, as Podman takes most of
    /// the time.
    void start() {
        isolate();
        input_.supervisor.tell(Isolated{}, {open_namespace(getpid(), "user").get()});
        umask(022);
        directory_ = make_private_directory();
        volumes_.emplace(pod_, directory_, input_.layer);
        std::vector<Companion*> starting;
        for (Companion& companion : companions_) {
            input_.supervisor.begin("mounting the image of " + companion.title(), timeouts_.start);
            on_behalf_of(companion, [&] {
                prepare(companion.launch, companion.member.volume_mounts);
                companion.launch.start();
            });
            starting.push_back(&companion);
            if (companion.member.role == Role::init) {
                run_in_turn(std::exchange(starting, {}));
            }
        }
        if (is_manifest_) {
            timer_.finished("init");
        }

        input_.supervisor.begin("mounting the image", timeouts_.start);
        prepare(*main_, pod_.main_mounts);
        input_.supervisor.record("features", joined({features_.begin(), features_.end()}, ","));
        timer_.finished("prepare");
        main_->start();
        timer_.finished("mount");
        run_in_turn(starting);
        input_.supervisor.begin("waiting for Podman, its hooks or the image's entrypoint",
                                timeouts_.start);
        main_->await();
        timer_.finished("podman");

        for (Companion& companion : companions_) {
            if (companion.member.role == Role::sidecar) {
                await(companion, companion.member.startup_probe);
            }
            await(companion, companion.member.readiness_probe);
        }
        // A last look for one that has failed.
        sidecars_.wait_for(-1, Deadline::after({}));
        if (is_manifest_) {
            timer_.finished("probes");
        }
    }

    void keep() {
        const bool has_stop_hooks =
            main_->needs_graceful_stop() ||
            std::any_of(companions_.begin(), companions_.end(),
                        [](const Companion& each) { return each.launch.needs_graceful_stop(); });
        // A step cannot end while a pod that outlasts it has its stderr open.
        const Fd messages(input_.outlasts_step || sidecars_.empty()
                              ? -1
                              : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
        const join::Ticket ticket = issue_ticket(*main_, plan_);
        Container container = main_->container();
        std::vector<WatchedLayer> layers{main_->layer()};
        for (const Companion& companion : companions_) {
            container.companion_images.push_back(companion.plan.image());
            layers.emplace_back(companion.launch.layer()).name = companion.member.name;
        }
        timer_.finished("ticket");
        // What other processes need to know of a container that no task has entered yet.
        write_file(ledger_path(container), join::to_bytes(Ledger{.layers = std::move(layers)}));
        record_baseline(container, keep_image_files(container, input_.supervisor));
        std::filesystem::create_symlink(
            container.working_directory,
            container.paths.directory + hooks::ssh_session::working_directory);
        input_.supervisor.report_ready({ticket, container, has_stop_hooks || !sidecars_.empty()});
        wait_for_stop(messages.get());

        const Deadline last = Deadline::after(timeouts_.stop);
        // The hooks need some of the site's time too.
        const auto allowed = std::chrono::milliseconds(timeouts_.stop) / (has_stop_hooks ? 2 : 1);
        sidecars_.stop(Deadline::after(std::min<std::chrono::milliseconds>(
            std::chrono::seconds(pod_.grace_seconds), allowed)));
        for (const Companion& companion : companions_) {
            companion.flush_log();
        }
        if (!has_stop_hooks) {
            // Podman's clean-up would only cost time.
            kill(-getpid(), SIGKILL);
        }
        // All are let go before any is waited for.
        for (const Deadline deadline : {Deadline::after({}), last}) {
            main_->stop(deadline);
            for (Companion& companion : companions_) {
                companion.launch.stop(deadline);
            }
        }
    }

private:
    void prepare(Launch& launch, const std::vector<pod::VolumeMount>& mounts) {
        // Numbers, as Podman limits the length of its paths.
        const std::string own = fmt::format("/{}", started_++);
        for (const pod::VolumeMount& mount : mounts) {
            launch.share(mount.target, volumes_->source_of(mount), pod_);
        }
        launch.prepare(directory_ + own, (input_.layer.empty() ? directory_ : input_.layer) + own);
        features_.insert(launch.features().begin(), launch.features().end());
    }

    void run_in_turn(const std::vector<Companion*>& companions) {
        for (Companion* companion : companions) {
            input_.supervisor.begin(
                "waiting for Podman or its hooks to start " + companion->title(), timeouts_.start);
            join::Ticket ticket;
            on_behalf_of(*companion, [&] {
                companion->launch.await();
                ticket = issue_ticket(companion->launch, companion->plan);
            });
            companion->begin(std::move(ticket), LogWriter(pod_.log_directory, log_of(*companion)));
            if (companion->member.role == Role::init) {
                finish(*companion);
                continue;
            }
            sidecars_.add(*companion);
            if (companion->member.role == Role::native_sidecar) {
                await(*companion, companion->member.startup_probe);
            }
        }
    }

    void finish(Companion& init) {
        // It may be staging data, so it gets as long as an import.
        input_.supervisor.begin("running " + init.title(),
                                timeouts_.import + std::chrono::seconds(10));
        if (!sidecars_.wait_for(init.fd(), Deadline::after(timeouts_.import))) {
            throw init.failure(
                fmt::format("was still running after {} s", timeouts_.import.count()),
                "if it is meant to keep running, give it \"restartPolicy: Always\"");
        }
        if (const int status = init.reap(); status != 0) {
            throw init.failure(fmt::format("failed with status {}", status));
        }
        init.flush_log();
        init.launch.stop(Deadline::after({}));
    }

    void await(Companion& sidecar, const std::optional<pod::Probe>& probe) {
        if (probe) {
            sidecars_.await_probe(sidecar, *probe);
        }
    }

    /// Unlike an EDF's, a manifest's working directory is made, and its empty variables are set.
    join::Ticket issue_ticket(Launch& launch, const Plan& plan) const {
        if (const auto& workdir = plan.environment.workdir; workdir && pod_.sets(workdir->origin)) {
            const Fd root = open_root_of(launch.container().anchor);
            make_directories_in_root(root.get(), workdir->value);
        }
        Variables empty;
        for (const auto& [name, setting] : plan.environment.env) {
            if (setting.value.empty() && pod_.sets(setting.origin)) {
                empty[name] = "";
            }
        }
        return launch.issue_ticket(empty);
    }

    PodLog log_of(const Companion& companion) const {
        const join::Step& step = input_.step;
        const std::string array = value_or(step.variables, "SLURM_ARRAY_JOB_ID");
        const std::string element = array + "_" + value_or(step.variables, "SLURM_ARRAY_TASK_ID");
        return {step.job != 0 ? std::to_string(step.job) : "local",
                step.job == 0          ? std::to_string(getpid())
                : input_.outlasts_step ? plan_.request.name
                                       : step_label(step.step),
                join::node_name(step.variables), companion.member.name,
                step.job != 0 && is_composite_job_id(element) ? element : ""};
    }

    void wait_for_stop(int messages) {
        Watch watch(input_.supervisor, main_->container().anchor,
                    is_manifest_ ? "the main container" : "the container", filesystems_.servers());
        watch.conclude(sidecars_.tend(watch.fds(), messages, [&] {
            plan_.acquired.renew();
            for (const Companion& companion : companions_) {
                companion.plan.acquired.renew();
            }
        }));
    }

    const KeeperInput& input_;
    const edf::Site::Timeouts& timeouts_;
    /// As opposed to an EDF, for which `pod_` is empty.
    bool is_manifest_;
    const pod::Pod pod_;
    const Plan& plan_;
    Phases& timer_;
    Filesystems filesystems_;
    std::optional<Launch> main_;
    std::list<Companion> companions_;
    Sidecars sidecars_;
    std::string directory_;
    std::optional<PodVolumes> volumes_;
    std::set<std::string> features_;
    int started_ = 0;
};

}  // namespace

void keep_containers(const KeeperInput& input) {
    Phases timer(input.supervisor);
    const Plan plan = plan_supervised(input, input.request);
    if (plan.environment.switched_on("com.sarus.perfmon")) {
        log::set_verbose(true);
    }
    input.supervisor.record("image", plan.image().name);
    input.supervisor.record("digest", plan.image().digest);
    timer.finished("image");
    if (!plan.environment.image) {
        Container none;
        const join::Ticket ticket = make_ticket(plan.environment, input.step, none);
        input.supervisor.report_ready({ticket, none});
        return;
    }
    keep_planned(input, plan, timer);
}

void keep_planned(const KeeperInput& input, const Plan& plan, Phases& timer) {
    PodKeeper keeper(input, plan, timer);
    keeper.plan();
    keeper.start();
    keeper.keep();
}

}  // namespace brolga::runtime

#include "runtime/keeper/pod/life_cycle.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <list>
#include <set>

#include "base/text.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/jobs/slurm_jobs.hpp"
#include "runtime/keeper/pod/sidecars.hpp"
#include "runtime/keeper/pod/volumes.hpp"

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
    PodKeeper(const Assignment& assignment, const Plan& main, const pod::Pod& pod)
        : assignment_(assignment),
          timeouts_(assignment.site.timeouts),
          pod_(pod),
          plan_(main),
          filesystems_(assignment.site, &assignment.step),
          sidecars_(assignment, pod) {}

    void plan(const std::function<Plan(const Request&)>& plan_for) {
        std::vector<Plan> plans;
        std::vector<std::string> digests;
        for (const pod::Member& member : pod_.members) {
            plans.push_back(plan_for(request_for(member, plan_.request)));
            digests.push_back(member.name + "@" + plans.back().image().digest);
        }
        assignment_.record("pod", joined(digests, ","));
        // Nothing is made on the host until the site's policy has allowed every container.
        prepare_host_paths(pod_, assignment_.step.variables);
        filesystems_.show_damage(!assignment_.held);
        main_.emplace(assignment_, plan_, filesystems_);
        for (size_t index = 0; index < plans.size(); ++index) {
            companions_.emplace_back(pod_.members[index], std::move(plans[index]), assignment_,
                                     filesystems_);
        }
    }

    /// Containers that have no init container between them start together, as Podman takes most of
    /// the time.
    void start(Phases& timer) {
        directory_ = assignment_.enter_isolation();
        volumes_.emplace(pod_, directory_, assignment_.layer);
        std::vector<Companion*> starting;
        for (Companion& companion : companions_) {
            assignment_.report_phase("mounting the image of " + companion.title(), timeouts_.start);
            on_behalf_of(companion,
                         [&] { start_podman(companion.launch, companion.member.volume_mounts); });
            starting.push_back(&companion);
            if (companion.member.role == Role::init) {
                run_in_turn(std::exchange(starting, {}));
            }
        }
        timer.finished("init");

        assignment_.report_phase("mounting the image", timeouts_.start);
        start_podman(*main_, pod_.main_mounts);
        assignment_.record("features", joined({features_.begin(), features_.end()}, ","));
        run_in_turn(starting);
        assignment_.report_phase("waiting for Podman, its hooks or the image's entrypoint",
                                 timeouts_.start);
        main_->await();
        timer.finished("podman");

        for (Companion& companion : companions_) {
            if (companion.member.role == Role::sidecar) {
                await(companion, companion.member.startup_probe);
            }
            await(companion, companion.member.readiness_probe);
        }
        // A last look for one that has failed.
        sidecars_.wait_for(-1, Deadline::after({}));
        timer.finished("probes");
    }

    void keep() {
        const bool has_stop_hooks =
            main_->needs_graceful_stop() ||
            std::any_of(companions_.begin(), companions_.end(),
                        [](const Companion& each) { return each.launch.needs_graceful_stop(); });
        // A step cannot end while a pod that outlasts it has its stderr open.
        const Fd messages(assignment_.held ? -1 : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
        const join::Ticket ticket = admit(*main_, plan_);
        Container container = main_->container();
        std::vector<WatchedLayer> layers{main_->layer()};
        for (const Companion& companion : companions_) {
            container.companion_images.push_back(companion.plan.image());
            layers.emplace_back(companion.launch.layer()).name = companion.member.name;
        }
        write_ledger(container.directory, layers);
        assignment_.report_ready(ticket, container, has_stop_hooks || !sidecars_.empty());
        watch(messages.get());

        const Deadline last = Deadline::after(timeouts_.stop);
        // The hooks need some of the site's time too.
        const auto allowed = std::chrono::milliseconds(timeouts_.stop) / (has_stop_hooks ? 2 : 1);
        sidecars_.stop(Deadline::after(std::min<std::chrono::milliseconds>(
            std::chrono::seconds(pod_.grace_seconds), allowed)));
        for (const Companion& companion : companions_) {
            companion.flush_log();
        }
        if (!has_stop_hooks) {
            // As the supervisor ends a lone container: Podman's clean-up would only cost time.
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
    void start_podman(Launch& launch, const std::vector<pod::VolumeMount>& mounts) {
        // Numbers, as Podman limits the length of its paths.
        const std::string own = fmt::format("/{}", started_++);
        const std::string layer = assignment_.layer.empty() ? "" : assignment_.layer + own;
        std::filesystem::create_directory(directory_ + own);
        if (!layer.empty()) {
            std::filesystem::create_directory(layer);
        }
        for (const pod::VolumeMount& mount : mounts) {
            launch.share(mount.target, volumes_->source_of(mount), pod_.file);
        }
        launch.prepare(directory_ + own);
        launch.start(layer);
        features_.insert(launch.features().begin(), launch.features().end());
    }

    void run_in_turn(const std::vector<Companion*>& companions) {
        for (Companion* companion : companions) {
            assignment_.report_phase(
                "waiting for Podman or its hooks to start " + companion->title(), timeouts_.start);
            join::Ticket ticket;
            on_behalf_of(*companion, [&] {
                companion->launch.await();
                ticket = admit(companion->launch, companion->plan);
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
        assignment_.report_phase("running " + init.title(),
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
    join::Ticket admit(Launch& launch, const Plan& plan) const {
        if (const auto& workdir = plan.environment.workdir;
            workdir && workdir->origin.file == pod_.file) {
            const Fd root =
                open_file(fmt::format("/proc/{}/root", launch.container().anchor), O_PATH);
            make_directories_in_root(root.get(), workdir->value);
        }
        Variables empty;
        for (const auto& [name, setting] : plan.environment.env) {
            if (setting.value.empty() && setting.origin.file == pod_.file) {
                empty[name] = "";
            }
        }
        return launch.admit(empty);
    }

    PodLog log_of(const Companion& companion) const {
        const join::Step& step = assignment_.step;
        const std::string array = value_or(step.variables, "SLURM_ARRAY_JOB_ID");
        const std::string element = array + "_" + value_or(step.variables, "SLURM_ARRAY_TASK_ID");
        return {step.job != 0 ? std::to_string(step.job) : "local",
                step.job == 0      ? std::to_string(getpid())
                : assignment_.held ? plan_.request.name
                                   : step_label(step.step),
                join::node_name(step.variables), companion.member.name,
                step.job != 0 && is_composite_job_id(element) ? element : ""};
    }

    /// Until a stop is asked for.
    void watch(int messages) {
        const Fd anchor = open_process(main_->container().anchor);
        std::vector<int> fds{assignment_.channel, anchor.get()};
        for (const Server& server : filesystems_.servers()) {
            fds.push_back(server.process.fd());
        }
        const size_t event = sidecars_.tend(fds, messages, [&] {
            plan_.held.renew();
            for (const Companion& companion : companions_) {
                companion.plan.held.renew();
            }
        });
        if (event == 1) {
            throw Error("the main container was stopped while the step was running",
                        "if the step ran out of memory, give it more with --mem");
        }
        // This returns at once, or says which filesystem has died.
        assignment_.watch(main_->container(), filesystems_.servers());
    }

    const Assignment& assignment_;
    const edf::Site::Timeouts& timeouts_;
    const pod::Pod& pod_;
    const Plan& plan_;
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

void keep_pod(const Assignment& assignment, const Plan& main, Phases& timer,
              const std::function<Plan(const Request&)>& plan_for) {
    PodKeeper keeper(assignment, main, main.request.pod.value());
    keeper.plan(plan_for);
    timer.finished("other_images");
    keeper.start(timer);
    keeper.keep();
}

}  // namespace brolga::runtime

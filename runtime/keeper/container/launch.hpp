#pragma once

#include <map>
#include <string>
#include <vector>

#include "hooks/keeper/setup.hpp"
#include "pod/pod.hpp"
#include "runtime/keeper/container/foreign_hooks.hpp"
#include "runtime/keeper/container/plan.hpp"
#include "runtime/keeper/container/podman.hpp"
#include "runtime/keeper/mounts/host_directories.hpp"
#include "runtime/keeper/process/input.hpp"
#include "runtime/layer/ledger.hpp"

namespace brolga::runtime {

/// One container's start. The stages come in the order below; between `start` and `await` Podman
/// works by itself, so a keeper can have several containers starting at once.
class Launch {
public:
    /// Slurm's tasks join the main container, so it alone gets Slurm's commands and files.
    enum class Role { main, companion };

    /// Before `isolate`, which changes what the host's paths show.
    Launch(const KeeperInput& input, const Plan& plan, Filesystems& filesystems,
           Role role = Role::main);

    /// Binds `source` in place of the tmpfs that the pod has put at `target`, unless another mount
    /// has taken that target.
    void share(const std::string& target, const std::string& source, const pod::Pod& pod);
    /// `directory` is private to this container. Its writable layer goes into `layer`.
    void prepare(const std::string& directory, const std::string& layer);
    /// Mounts the root and starts Podman.
    void start();
    /// Until the anchor reports. Throws with the output of Podman and the hooks if it never will.
    void await();

    /// How the step's tasks enter it. Completes `container()`, with these variables added.
    join::Ticket issue_ticket(const Variables& added = {});
    const Container& container() const { return container_; }
    /// After `issue_ticket`: where its leftovers would be.
    const WatchedLayer& layer() const { return layer_; }
    /// The hooks' features that are on.
    const std::vector<std::string>& features() const { return features_; }

    bool needs_graceful_stop() const { return foreign_.poststop; }
    /// Lets the anchor go, and waits for Podman.
    void stop(Deadline deadline);

private:
    void choose_mounts(Mounts unasked);
    void stage_mounts();
    void spare_images_files();
    void spawn_podman();
    void prepare_root();
    void install_guest();
    bool runs_entrypoint() const;
    void configure_hooks(bool use_cdi);
    bool restart_without_cdi(const std::string& output);
    [[noreturn]] void explain_failure(const std::string& output);
    void guard_results(const std::string& working_directory);
    void finish_mounts(const std::vector<StandIn>& stand_ins) const;

    const KeeperInput& input_;
    const join::Step step_;
    const edf::Site& site_;
    const Plan& plan_;
    Filesystems& filesystems_;
    Role role_;
    /// Only for the main container.
    std::optional<ServerAssignment> assignment_;
    Mounts unasked_;
    Mounts mounts_;
    /// The mounts made ready, by target. `run_` has only the bindings that are no such mounts.
    std::map<std::string, Binding> staged_;
    WatchedLayer layer_;
    PodmanRun run_;
    Container container_;
    std::vector<std::string> features_;
    hooks::StepDefaults step_defaults_;
    /// What our hook is told, if any feature is on.
    hooks::PlannedContainer hooked_;
    ForeignHooks foreign_;
    /// Reads ahead for the hook.
    Process reader_;
    /// Podman's input, for whose end it waits. Declared first, so that after a failure Podman is
    /// killed before it can go on.
    Fd gate_;
    Process podman_;
    Fd podman_output_;
    /// On which the anchor will report.
    Fd listener_;
    /// The anchor, and with it the container, lives as long as this connection.
    Fd anchor_;
};

}  // namespace brolga::runtime

#pragma once

#include <string>
#include <vector>

#include "hooks/binaries/root_fs.hpp"
#include "hooks/selection/feature.hpp"

namespace brolga::hooks {

struct Choice {
    const Feature* feature = nullptr;
    /// What turned it on, such as "needed by nccl".
    std::string reason;
    /// False if nobody asked for it, so that the container starts even if it cannot be had.
    bool demanded = true;
    /// Another feature that is on needs it.
    bool needed = false;
    /// It drives GPUs, and the job has some of them.
    bool has_gpus = false;
};

/// Decides which features are on, from the annotations, the variables and what the node has.
class Selector {
public:
    Selector(Catalogue& catalogue, RootFs& host, const Annotations& annotations)
        : catalogue_(catalogue), host_(host), annotations_(annotations) {}

    /// Each feature comes before those that it brings in. Throws if a demanded one is lacking, or
    /// if the job has GPUs that it could not use. `devices` are those that Podman is asked for.
    std::vector<Choice> select(const Variables& variables, const Names& devices);
    /// About the "auto" features that `select` left out although the node has their hardware.
    const Names& warnings() const { return warnings_; }
    /// Whether the node has the first device or a GPU of the feature, or of one that it needs.
    bool has_hardware(const Feature& feature);
    /// Why this node cannot offer a feature; empty if it can.
    std::string lack(const Feature& feature);
    /// The variants that this node can offer.
    Names variants(const Feature& feature);
    std::string netstack(const Feature& feature);

private:
    void add(const Choice& choice);
    void find_gpus(const std::vector<const Feature*>& wanted, const Variables& variables);
    const Feature& named(const std::string& name, const Feature& by);
    std::string own_lack(const Feature& feature);
    /// As `lack`, for a feature that another would bring in.
    std::string obstacle(const Feature& feature);

    Catalogue& catalogue_;
    RootFs& host_;
    const Annotations& annotations_;
    std::vector<Choice> chosen_;
    std::map<std::string, std::string> lacks_;
    std::map<std::string, bool> hardware_;
    Names warnings_;
};

/// The device nodes under these patterns that this process may open. Slurm's device cgroup has a
/// say in that.
Names usable_devices(RootFs& host, const Names& patterns);

/// `devices`, and the CDI devices through which the chosen features come.
Names devices_with_cdi(const std::vector<Choice>& choices, Names devices);

/// Refuses annotations that look like ours but that neither a feature nor one of the site's own
/// hook definitions knows: a slip there would silently cost the machine's speed.
void check_annotations(Catalogue& catalogue, const Annotations& annotations,
                       const Names& site_hooks_directories);

}  // namespace brolga::hooks

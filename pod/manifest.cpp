#include "pod/manifest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "pod/container.hpp"
#include "pod/limits.hpp"

namespace brolga::pod {

namespace {

using Role = Member::Role;

constexpr const char* join_label = "run.sarus.join";
constexpr const char* default_container = "kubectl.kubernetes.io/default-container";

void check_pod_fields(const Yaml& spec, Source& source) {
    source.check_fields(
        spec, {{Rule::accept,
                "containers initContainers volumes restartPolicy terminationGracePeriodSeconds "
                "securityContext os"},
               {Rule::warn,
                "hostNetwork=true hostPID=true hostIPC=true shareProcessNamespace=true hostUsers "
                "hostname subdomain setHostnameAsFQDN=false",
                "a pod has the host's network, processes, IPC and name, and a user namespace"},
               {Rule::warn,
                "nodeName nodeSelector affinity tolerations topologySpreadConstraints "
                "schedulerName schedulingGates priority=0 "
                "priorityClassName preemptionPolicy overhead resources activeDeadlineSeconds",
                "Slurm's options place and limit the job"},
               {Rule::warn,
                "serviceAccount serviceAccountName automountServiceAccountToken=false "
                "enableServiceLinks=false dnsPolicy=ClusterFirst readinessGates runtimeClassName",
                "there is no Kubernetes cluster"},
               {Rule::warn, "imagePullSecrets", "your own registry credentials are used"},
               {Rule::refuse, "hostAliases dnsConfig", "names are resolved as on the host"},
               {Rule::refuse, "resourceClaims", "name a CDI device below a container's \"limits\""},
               {Rule::refuse, "ephemeralContainers", "\"brolga attach\" enters a running job"}});
    if (const Yaml* system = spec.find("os")) {
        source.attempt(*system, [&] {
            source.check_fields(*system, {{Rule::refuse, "name=linux", "containers run on Linux"}});
        });
    }
}

Pod::Restart read_restart_policy(const Yaml& spec) {
    const std::string name = spec.text("restartPolicy");
    if (name.empty() || name == "Always") {
        return Pod::Restart::always;
    }
    if (name == "OnFailure" || name == "Never") {
        return name == "Never" ? Pod::Restart::never : Pod::Restart::on_failure;
    }
    throw Misread(spec.require("restartPolicy").line, "unknown restart policy " + edf::brief(name),
                  "write Always, OnFailure or Never");
}

class PodReader {
public:
    PodReader(const Yaml& document, const ConfigMaps& config_maps, Source& source)
        : document_(document), config_maps_(config_maps), source_(source) {}

    Definition read() {
        source_.check_fields(document_, {{Rule::accept, "apiVersion kind metadata spec status"}});
        source_.attempt(document_, [&] { choice_in(document_, "apiVersion", {"v1"}); });
        Pod pod{.file = source_.file};
        if (const Yaml* metadata = document_.find("metadata")) {
            source_.check_fields(
                *metadata, {{Rule::accept,
                             "name annotations labels namespace generateName creationTimestamp uid "
                             "resourceVersion generation ownerReferences managedFields"}});
            pod.name = metadata->text("name");
            annotations_ = metadata->mapping("annotations");
        }
        const Yaml& spec = document_.require("spec");
        check_pod_fields(spec, source_);
        source_.attempt(spec, [&] { pod.restart = read_restart_policy(spec); });
        source_.attempt(spec, [&] {
            pod.grace_seconds =
                spec.number("terminationGracePeriodSeconds", pod.grace_seconds, 0, INT_MAX);
        });

        Volumes volumes(source_, config_maps_, pod);
        source_.each(spec.list("volumes"), [&](const Yaml& entry) { volumes.declare(entry); });
        const Surroundings surroundings{source_, config_maps_, volumes, pod.name,
                                        spec.find("securityContext")};
        if (surroundings.security != nullptr) {
            check_security(*surroundings.security, source_);
        }

        note_names(spec);
        const Yaml* main = choose_main(spec.require("containers"));
        Definition definition;
        const auto read_member = [&](const Yaml& entry, Role role) {
            Member member = read_container(entry, role, annotations_for(entry.text("name"), role),
                                           surroundings);
            (role == Role::main ? definition.main : pod.members.emplace_back()) = std::move(member);
        };
        source_.each(spec.list("initContainers"), [&](const Yaml& entry) {
            read_member(
                entry, entry.text("restartPolicy") == "Always" ? Role::native_sidecar : Role::init);
        });
        source_.each(spec.list("containers"), [&](const Yaml& entry) {
            read_member(entry, &entry == main ? Role::main : Role::sidecar);
        });
        pod.main_name = definition.main.name;
        pod.main_mounts = definition.main.volume_mounts;
        definition.pod = std::move(pod);
        return definition;
    }

private:
    void note_names(const Yaml& spec) {
        if (spec.list("initContainers").size() + spec.list("containers").size() >
            limits::containers) {
            throw Misread(spec.line, fmt::format("there are more containers than the limit of {}",
                                                 limits::containers));
        }
        for (const char* list : {"initContainers", "containers"}) {
            source_.each(spec.list(list), [&](const Yaml& entry) {
                if (!names_.insert(name_in(entry)).second) {
                    throw Error("there is another container named " + quote(name_in(entry)));
                }
            });
        }
    }

    /// Nothing after a fault, so that the containers' own faults are found too.
    const Yaml* choose_main(const Yaml& containers) {
        const Yaml* main = nullptr;
        source_.each(containers.as_list(), [&](const Yaml& entry) {
            const Yaml* labels = entry.find("labels");
            if (labels != nullptr && labels->is_true(join_label) &&
                std::exchange(main, &entry) != nullptr) {
                throw Misread(labels->line,
                              fmt::format("another container has the label {} too", join_label),
                              "Slurm's tasks join only one");
            }
        });
        source_.attempt(containers,
                        [&] { main = main != nullptr ? main : &unlabelled_main(containers); });
        return main;
    }

    const Yaml& unlabelled_main(const Yaml& containers) const {
        for (const Yaml& annotation : annotations_) {
            if (annotation.key != default_container) {
                continue;
            }
            for (const Yaml& entry : containers.children) {
                if (entry.text("name") == annotation.as_text()) {
                    return entry;
                }
            }
            throw Misread(annotation.line,
                          "\"containers\" has none named " + edf::brief(annotation.scalar));
        }
        if (containers.children.size() > 1) {
            throw Error("no container is marked as the one that Slurm's tasks join",
                        fmt::format("give it the line: labels: {{{}: \"true\"}}", join_label));
        }
        return containers.children.at(0);
    }

    /// As in Podman, "KEY/NAME" is for that container. The others are the main container's: a hook
    /// such as MPI's would fail in a sidecar that has no use for it.
    std::vector<Yaml> annotations_for(const std::string& name, Role role) const {
        std::vector<Yaml> chosen;
        for (Yaml annotation : annotations_) {
            const size_t slash = annotation.key.rfind('/');
            const std::string start = annotation.key.substr(0, slash);
            const std::string end =
                slash != std::string::npos ? annotation.key.substr(slash + 1) : "";
            if (end == name) {
                // A CDI annotation is known by its start and the slash.
                annotation.key = start == "cdi.k8s.io" ? annotation.key : start;
                chosen.push_back(std::move(annotation));
            } else if (role == Role::main && !names_.contains(end) &&
                       annotation.key != default_container &&
                       !has_annotation(annotation.key + "/" + name)) {
                chosen.push_back(std::move(annotation));
            }
        }
        return chosen;
    }

    bool has_annotation(const std::string& key) const {
        return std::any_of(annotations_.begin(), annotations_.end(),
                           [&](const Yaml& each) { return each.key == key; });
    }

    const Yaml& document_;
    const ConfigMaps& config_maps_;
    Source& source_;
    std::vector<Yaml> annotations_;
    std::set<std::string> names_;
};

}  // namespace

Definition read_manifest(Source& source) {
    const std::vector<Yaml> documents = source.read();
    ConfigMaps config_maps;
    const Yaml* pod = nullptr;
    source.each(documents, [&](const Yaml& document) {
        const Yaml& kind = document.require("kind");
        if (kind.as_text() == "ConfigMap") {
            choice_in(document, "apiVersion", {"v1"});
            config_maps.add(document, source);
        } else if (kind.scalar == "Service") {
            source.ignore({.key = kind.scalar, .line = kind.line}, "a pod has the host's network");
        } else if (kind.scalar != "Pod") {
            throw Misread(kind.line, "the kind " + edf::brief(kind.scalar) + " cannot be honoured",
                          kind.scalar == "Secret"
                              ? std::string(no_secrets)
                              : edf::suggestion(kind.scalar, {"Pod", "ConfigMap"},
                                                "a manifest has one Pod, such as a Job's "
                                                "\"template\", and its ConfigMaps"));
        } else if (std::exchange(pod, &document) != nullptr) {
            throw Misread(kind.line, "the file has a second Pod",
                          "give each Pod a file and a step of its own");
        }
    });
    Definition definition;
    if (pod != nullptr) {
        source.attempt(*pod, [&] { definition = PodReader(*pod, config_maps, source).read(); });
    } else if (source.faults.sorted().empty()) {
        source.faults.add(source.origin(0), "the file has no Pod",
                          "it needs a document with \"kind: Pod\"");
    }
    return definition;
}

}  // namespace brolga::pod

#include "pod/container.hpp"

#include <climits>

#include "base/text.hpp"
#include "edf/layer.hpp"
#include "edf/template.hpp"
#include "pod/probes.hpp"
#include "pod/variables.hpp"

namespace brolga::pod {

namespace {

using Role = Member::Role;

void check_container_fields(const Yaml& entry, Role role, Source& source) {
    source.check_fields(
        entry,
        {{Rule::accept,
          "name image imagePullPolicy command args workingDir env envFrom "
          "volumeMounts ports resources "
          "securityContext restartPolicy startupProbe readinessProbe labels"},
         {Rule::warn, "terminationMessagePath=/dev/termination-log terminationMessagePolicy=File",
          "a failure shows the last of the container's output"},
         {Rule::warn, "livenessProbe", "a sidecar is restarted only when it ends"},
         {Rule::warn, "stdin=false stdinOnce=false tty=false",
          "only Slurm's tasks have input or a terminal"},
         {Rule::warn, "resizePolicy", "Slurm gives out the resources"},
         {Rule::refuse, "lifecycle restartPolicyRules",
          "use an init container, or a script as the command"},
         {Rule::refuse, "volumeDevices", "the host's /dev is in every container"}});
    for (const Yaml& field : entry.children) {
        const bool is_probe = field.key == "startupProbe" || field.key == "readinessProbe";
        if (field.is_empty()) {
            continue;
        }
        if (role == Role::main && (is_probe || field.key == "command" || field.key == "args")) {
            source.ignore(field, "Slurm's tasks are what runs in the main container");
        } else if (role == Role::init && is_probe) {
            source.ignore(
                field,
                "an init container runs to its end, unless it has \"restartPolicy: Always\"");
        } else if (field.key == "restartPolicy" && role != Role::native_sidecar) {
            source.faults.add(source.origin(field.line),
                              "this \"restartPolicy\" cannot be honoured",
                              "an init container can have \"Always\"; the others follow the pod's");
        }
    }
}

void check_ports(const Yaml& entry, Source& source) {
    source.each(entry.list("ports"), [&](const Yaml& port) {
        source.check_fields(
            port, {{Rule::accept, "name containerPort hostPort protocol"},
                   {Rule::refuse, "hostIP=0.0.0.0",
                    "the pod has the host's network: have the program choose its address"}});
        const Yaml* outer = port.find("hostPort");
        if (outer != nullptr && outer->as_text() != port.text("containerPort")) {
            throw Misread(outer->line,
                          "a \"hostPort\" that differs from \"containerPort\" cannot be honoured",
                          "the pod has the host's network: have the program listen on that port");
        }
    });
}

/// As in Podman, a resource that is a CDI name, or "podman.io/device=PATH", asks for that device.
void read_resources(const Yaml& resources, edf::Layer& layer, Source& source) {
    constexpr std::string_view by_path = "podman.io/device=";
    source.check_fields(resources,
                        {{Rule::accept, "limits requests"},
                         {Rule::refuse, "claims", "name a CDI device below \"limits\""}});
    for (const char* kind : {"limits", "requests"}) {
        source.each(resources.mapping(kind), [&](const Yaml& resource) {
            const std::string& name = resource.key;
            if (name.find('=') != std::string::npos) {
                layer.devices.push_back(
                    {edf::escape(name.substr(name.starts_with(by_path) ? by_path.size() : 0)),
                     source.origin(resource.line)});
            } else if (name.find('/') != std::string::npos) {
                throw Error("a number of " + edf::brief(name) + " cannot be honoured",
                            "ask Slurm for them, as with --gpus, and write " +
                                edf::brief(name + "=all") + " here");
            } else {
                source.ignore(resource, "the pod shares what Slurm gives the step");
            }
        });
    }
}

void read_annotations(const std::vector<Yaml>& annotations, edf::Layer& layer, Source& source) {
    edf::Node table{.key = "annotations"};
    source.each(annotations, [&](const Yaml& annotation) {
        const edf::Origin origin = source.origin(annotation.line);
        if (!annotation.key.starts_with("cdi.k8s.io/")) {
            table.children.push_back({edf::Node::Kind::string,
                                      annotation.key,
                                      with_references(annotation.as_text(), {}),
                                      {},
                                      origin});
            return;
        }
        for (const std::string& device : split(annotation.as_text(), ',')) {
            layer.devices.push_back({edf::escape(device), origin});
        }
    });
    layer.annotations =
        edf::read_layer({.children = {table}}, {table.key}, source.faults).annotations;
}

void read_security(const Yaml* field, Member& member, const Source& source) {
    if (field == nullptr) {
        return;
    }
    if (const Yaml* user = field->find("runAsUser")) {
        member.remap_root = user->as_number(0, INT_MAX) == 0;
    }
    if (const Yaml* fixed = field->find("readOnlyRootFilesystem")) {
        member.environment.writable = {!fixed->as_boolean(), source.origin(fixed->line)};
    }
}

/// A container's own setting beats the pod's.
void refuse_root_if_forbidden(const Yaml* own, const Yaml* pods, const Member& member) {
    const Yaml* rule = own != nullptr ? own->find("runAsNonRoot") : nullptr;
    rule = rule == nullptr && pods != nullptr ? pods->find("runAsNonRoot") : rule;
    if (rule != nullptr && rule->as_boolean() && member.remap_root) {
        throw Misread(rule->line, "\"runAsNonRoot\" contradicts \"runAsUser: 0\"",
                      "remove one of them");
    }
}

std::string read_pull_policy(const Yaml& entry) {
    const Variables policies{
        {"", ""}, {"Always", "newer"}, {"IfNotPresent", "missing"}, {"Never", "never"}};
    const std::string name = entry.text("imagePullPolicy");
    if (!policies.contains(name)) {
        throw Misread(entry.require("imagePullPolicy").line,
                      "unknown pull policy " + edf::brief(name),
                      "write Always, IfNotPresent or Never");
    }
    return policies.at(name);
}

/// The part of a container that an EDF could express, read by the EDF's own rules.
edf::Environment read_environment(const Yaml& entry, const edf::Table& variables,
                                  const std::vector<Yaml>& annotations, Source& source) {
    edf::Layer layer{.env = variables};
    source.attempt(entry, [&] {
        const Yaml& image = entry.require("image");
        layer.image = {image.as_text(), source.origin(image.line)};
    });
    if (const Yaml* directory = entry.find("workingDir");
        directory != nullptr && !directory->is_empty()) {
        source.attempt(*directory, [&] {
            if (!directory->as_text().starts_with('/')) {
                throw Error("\"workingDir\" must be an absolute path");
            }
            layer.workdir = {edf::escape(directory->scalar), source.origin(directory->line)};
        });
    }
    if (const Yaml* resources = entry.find("resources")) {
        source.attempt(*resources, [&] { read_resources(*resources, layer, source); });
    }
    read_annotations(annotations, layer, source);
    edf::Environment environment = edf::build(layer, source.context, source.faults);
    if (layer.image && !environment.image && source.faults.sorted().empty()) {
        source.faults.add(layer.image->origin, "the image's name is empty");
    }
    return environment;
}

}  // namespace

void check_security(const Yaml& field, Source& source) {
    // With one user id in the container, no program can gain another.
    source.check_fields(
        field, {{Rule::accept,
                 "readOnlyRootFilesystem allowPrivilegeEscalation runAsNonRoot capabilities"},
                {Rule::warn,
                 "runAsUser=0 runAsGroup=0 fsGroup fsGroupChangePolicy supplementalGroups "
                 "supplementalGroupsPolicy",
                 "containers run as you, with your groups"},
                {Rule::warn, "seccompProfile seLinuxOptions appArmorProfile procMount=Unmasked",
                 "containers are confined as your other processes are"},
                {Rule::refuse, "privileged=false sysctls windowsOptions",
                 "containers have your privileges, and no more"}});
    if (const Yaml* capabilities = field.find("capabilities")) {
        source.check_fields(
            *capabilities, {{Rule::warn, "drop", "containers have no capability on the host"},
                            {Rule::refuse, "add", "containers have your privileges, and no more"}});
    }
}

Member read_container(const Yaml& entry, Role role, const std::vector<Yaml>& annotations,
                      const Surroundings& pod) {
    Source& source = pod.source;
    check_container_fields(entry, role, source);
    check_ports(entry, source);
    const edf::Table variables = read_variables(entry, pod.pod_name, pod.config_maps, source);
    Member member{.name = name_in(entry), .role = role, .origin = source.origin(entry.line)};
    member.environment = read_environment(entry, variables, annotations, source);
    // In a pod the entrypoint is part of the command, whatever the site's default.
    member.environment.entrypoint = {false, source.origin(entry.line)};
    member.pull = read_pull_policy(entry);
    source.each(entry.list("volumeMounts"),
                [&](const Yaml& mount) { pod.volumes.mount(mount, member); });

    const Yaml* security = entry.find("securityContext");
    if (security != nullptr) {
        check_security(*security, source);
    }
    read_security(pod.security, member, source);
    read_security(security, member, source);
    refuse_root_if_forbidden(security, pod.security, member);

    if (role != Role::main) {
        member.command = words_of(entry.list("command"), variables);
        member.arguments = words_of(entry.list("args"), variables);
    }
    if (role == Role::sidecar || role == Role::native_sidecar) {
        if (const Yaml* probe = entry.find("startupProbe")) {
            member.startup_probe = read_probe(*probe, entry, variables, source);
        }
        if (const Yaml* probe = entry.find("readinessProbe")) {
            member.readiness_probe = read_probe(*probe, entry, variables, source);
        }
    }
    return member;
}

}  // namespace brolga::pod

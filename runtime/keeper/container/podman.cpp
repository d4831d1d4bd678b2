#include "runtime/keeper/container/podman.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "guest/guest.hpp"
#include "runtime/common/toml_text.hpp"

namespace brolga::runtime {

namespace {

using Words = std::vector<std::string>;

void append(Words& words, const Words& more) {
    words.insert(words.end(), more.begin(), more.end());
}

/// Podman reads --mount as CSV, so any text can be quoted.
std::string csv_field(const std::string& text) {
    const bool plain = text.find_first_of(",\"\r\n") == std::string::npos;
    return plain ? text : '"' + joined(split(text, '"', true), "\"\"") + '"';
}

std::string mount_argument(const Binding& binding) {
    Words fields{"type=bind", csv_field("src=" + binding.source),
                 csv_field("dst=" + binding.target)};
    for (const char* flag : {"ro", "nosuid", "nodev", "noexec"}) {
        if (binding.has_flag(flag)) {
            fields.emplace_back(flag);
        }
    }
    // Nothing can propagate out of a user namespace, so "shared" amounts to "slave".
    std::string propagation = "rslave";
    for (const char* flag : {"private", "rprivate", "unbindable", "runbindable"}) {
        propagation = binding.has_flag(flag) ? flag : propagation;
    }
    fields.push_back("bind-propagation=" + propagation);
    return "--mount=" + joined(fields, ",");
}

std::string toml_lines(const Words& entries) {
    std::string lines;
    for (const std::string& entry : entries) {
        lines += "  " + toml_string(entry) + ",\n";
    }
    return lines;
}

Words annotation_entries(const PodmanRun& run) {
    // runc puts a failed hook's output in its error, but crun would discard it.
    Words entries{"run.oci.hooks.stdout=" + run.hook_output,
                  "run.oci.hooks.stderr=" + run.hook_output};
    for (const auto& [key, value] : run.annotations) {
        if (is_utf8(key) && is_utf8(value)) {
            entries.push_back(fmt::format("{}={}", key, value));
        } else {
            log::warn(fmt::format("the annotation {} is left out: it is not UTF-8", quote(key)));
        }
    }
    return entries;
}

/// Variables go in here because a command line is public, and an env file cannot hold newlines.
/// Annotations do because Podman 4 reads --annotation as CSV, and Podman 5 does not.
std::string configuration(const PodmanRun& run) {
    // File locks, as the default ones are in memory that all of a user's steps would share.
    return fmt::format(R"([containers]
pids_limit = 0
keyring = false
label = false
http_proxy = false
default_sysctls = []
env = [
{}]
annotations = [
{}]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
)",
                       toml_lines(variable_entries(run.variables)),
                       toml_lines(annotation_entries(run)));
}

Words global_arguments(const PodmanRun& run, const edf::Site& site) {
    Words words{site.podman.path, "--root=" + run.directory + "/storage",
                "--runroot=" + run.directory + "/state", "--tmpdir=" + run.directory + "/libpod",
                "--storage-driver=vfs"};
    for (const std::string& directory : run.hooks_directories) {
        words.push_back("--hooks-dir=" + directory);
    }
    if (!site.podman.runtime.empty()) {
        words.push_back("--runtime=" + site.podman.runtime);
    }
    append(words, site.podman.options);
    return words;
}

Words run_arguments(const PodmanRun& run) {
    const auto has_own = [&](int flag) { return (run.unshared & flag) != 0; };
    Words words{"run", "--uidmap=0:0:1", "--gidmap=0:0:1", "--user=0:0", "--passwd=false",
                // Slurm owns the cgroups, and MPI needs the host's namespaces.
                "--cgroups=no-conmon", "--cgroupns=host", "--pid=host",
                has_own(CLONE_NEWNET) ? "--network=none" : "--network=host",
                has_own(CLONE_NEWIPC) ? "--ipc=private" : "--ipc=host",
                has_own(CLONE_NEWUTS) ? "--uts=private" : "--uts=host",
                "--security-opt=seccomp=unconfined", "--security-opt=unmask=ALL",
                "--volume=" + run.device_directory + ":/dev:rslave",
                run.direct_output ? "--log-driver=passthrough" : "--log-driver=none",
                "--sig-proxy=false", "--systemd=false", "--workdir=" + run.working_directory};
    if (has_own(CLONE_NEWUTS)) {
        words.push_back("--hostname=" + host_name());
    }
    // Without this, Podman 5 ends before the poststop hooks have run.
    words.emplace_back("--rm");
    if (!run.writable && !run.hook_makes_read_only) {
        append(words, {"--read-only", "--read-only-tmpfs=false"});
        // Newer Podmans would cover it with a read-only copy, on which MPI cannot start.
        if (std::none_of(run.bindings.begin(), run.bindings.end(),
                         [](const Binding& each) { return each.target == "/dev/shm"; })) {
            words.push_back(mount_argument({"/dev/shm", "/dev/shm"}));
        }
    }
    for (const Binding& binding : run.bindings) {
        if (binding.source != "/dev" || binding.target != "/dev") {
            words.push_back(mount_argument(binding));
        }
    }
    for (const std::string& device : run.devices) {
        // The host's /dev is there already.
        if (!device.starts_with("/dev/") || device.find(':') != std::string::npos) {
            words.push_back("--device=" + csv_field(device));
        }
    }
    return words;
}

}  // namespace

bool podman_can_carry(const std::string& name, const std::string& value) {
    return is_utf8(name) && is_utf8(value) && name.find_first_of(" \t#") == std::string::npos;
}

Command podman_command(const PodmanRun& run, const edf::Site& site) {
    if (!find_program(site.podman.path, system_path)) {
        throw Error("Podman is not installed: there is no " + quote(site.podman.path),
                    "an admin must install it or set podman.path; \"brolga doctor\" checks a node");
    }
    const std::string configuration_file = run.directory + "/containers.conf";
    write_file(configuration_file, configuration(run), 0600);
    std::filesystem::create_directory(run.directory + "/run");

    Command command{.argv = global_arguments(run, site), .directory = "/", .die_with_parent = true};
    append(command.argv, run_arguments(run));
    // It gets no labels from there: this is only to make it wait.
    command.argv.emplace_back("--label-file=/proc/self/fd/0");
    append(command.argv, site.podman.run_options);
    append(command.argv, {"--rootfs", run.root});
    // Hooks have capabilities only in a user namespace that has a root, and runc refuses any other.
    // A user has only one id to map, so the guest turns root into the user before anything runs.
    if (!run.remap_root) {
        append(command.argv, {guest::program, "as", std::to_string(run.account.uid),
                              std::to_string(run.account.gid)});
    }
    append(command.argv, run.command);
    // Told that it is in its user namespace already, Podman needs no subordinate ids, no pause
    // process and no session. Nothing of the job's reaches it.
    command.env = {{"PATH", std::string(system_path)},
                   {"HOME", run.directory},
                   {"TMPDIR", run.directory},
                   {"XDG_RUNTIME_DIR", run.directory + "/run"},
                   {"CONTAINERS_CONF", configuration_file},
                   // With a bus, Podman would leave Slurm's cgroup for a scope of systemd's.
                   {"DBUS_SESSION_BUS_ADDRESS", "unix:path=" + run.directory + "/no-bus"},
                   // It would ask logind about the user's session, and wait for the answer.
                   {"DBUS_SYSTEM_BUS_ADDRESS", "unix:path=" + run.directory + "/no-bus"},
                   // Go would collect garbage while starting, and set up for every CPU.
                   {"GOGC", "1000"},
                   {"GOMAXPROCS", "2"},
                   {"PODMAN_IGNORE_CGROUPSV1_WARNING", "1"},
                   {"_CONTAINERS_USERNS_CONFIGURED", "done"},
                   {"_CONTAINERS_ROOTLESS_UID", std::to_string(run.account.uid)},
                   {"_CONTAINERS_ROOTLESS_GID", std::to_string(run.account.gid)}};
    return command;
}

void forget_podman_state(const PodmanRun& run) {
    for (const char* name : {"/storage", "/state", "/libpod", "/run"}) {
        std::filesystem::remove_all(run.directory + name);
    }
}

std::vector<std::string> unknown_cdi_devices(const std::string& output) {
    constexpr std::string_view complaint = "unresolvable CDI devices ";
    const size_t found = output.rfind(complaint);
    if (found == std::string::npos) {
        return {};
    }
    const size_t start = found + complaint.size();
    Words names = split(output.substr(start, output.find('\n', start) - start), ',');
    for (std::string& name : names) {
        name = std::string(trim(name));
    }
    return names;
}

void refuse_unknown_cdi_devices(const std::string& output, const edf::Environment& environment) {
    std::string place;
    Words names;
    for (const std::string& name : unknown_cdi_devices(output)) {
        names.push_back(quote(name));
        for (const auto& device : environment.devices) {
            if (place.empty() && device.value == name) {
                place = device.origin.to_string() + ": ";
            }
        }
    }
    if (names.empty()) {
        return;
    }
    throw Error(fmt::format("{}no CDI file that Podman can read describes {}{}", place,
                            names.size() > 1 ? "one or more of " : "", joined(names, ", ")),
                "check the name; \"brolga doctor\" on the node checks its CDI files");
}

}  // namespace brolga::runtime

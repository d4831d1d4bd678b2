#include "runtime/podman.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/request.hpp"

namespace brolga::runtime {

namespace {

using Words = std::vector<std::string>;

void append(Words& words, const Words& more) {
    words.insert(words.end(), more.begin(), more.end());
}

/// Podman reads --mount and --annotation as CSV, so any text can be quoted.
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

/// Variables go in here because a command line is public, and an env file cannot hold newlines.
std::string configuration(const PodmanRun& run) {
    std::string entries;
    for (const std::string& entry : variable_entries(run.variables)) {
        entries += "  " + toml_string(entry) + ",\n";
    }
    // File locks, as the default ones are in memory that all of a user's steps would share.
    return fmt::format(R"([containers]
pids_limit = 0
keyring = false
label = false
http_proxy = false
default_sysctls = []
env = [
{}]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
)",
                       entries);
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
    const uid_t uid = run.remap_root ? 0 : run.account.uid;
    const gid_t gid = run.remap_root ? 0 : run.account.gid;
    Words words{"run", fmt::format("--uidmap={}:0:1", uid), fmt::format("--gidmap={}:0:1", gid),
                fmt::format("--user={}:{}", uid, gid), "--passwd=false",
                // Slurm owns the cgroups, and MPI needs the host's namespaces.
                "--cgroups=no-conmon", "--cgroupns=host", "--network=host", "--pid=host",
                "--ipc=host", "--uts=host", "--security-opt=seccomp=unconfined",
                "--security-opt=unmask=ALL", "--volume=/dev:/dev:rslave",
                run.direct_output ? "--log-driver=passthrough" : "--log-driver=none",
                "--sig-proxy=false", "--systemd=false", "--workdir=" + run.working_directory};
    if (!run.writable) {
        append(words, {"--read-only", "--read-only-tmpfs=false"});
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
    for (const auto& [key, value] : run.annotations) {
        words.push_back("--annotation=" + csv_field(fmt::format("{}={}", key, value)));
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
    append(command.argv, site.podman.run_options);
    append(command.argv, {"--rootfs", run.root});
    append(command.argv, run.command);
    // Told that it is in its user namespace already, Podman needs no subordinate ids, no pause
    // process and no session. Nothing of the job's reaches it.
    command.env = {{"PATH", std::string(system_path)},
                   {"HOME", run.directory},
                   {"TMPDIR", run.directory},
                   {"XDG_RUNTIME_DIR", run.directory + "/run"},
                   {"CONTAINERS_CONF", configuration_file},
                   {"_CONTAINERS_USERNS_CONFIGURED", "done"},
                   {"_CONTAINERS_ROOTLESS_UID", std::to_string(run.account.uid)},
                   {"_CONTAINERS_ROOTLESS_GID", std::to_string(run.account.gid)}};
    return command;
}

bool has_poststop_hooks(const std::vector<std::string>& hooks_directories) {
    for (const std::string& directory : hooks_directories) {
        std::error_code absent;
        for (const auto& entry : std::filesystem::directory_iterator(directory, absent)) {
            if (entry.path().extension() == ".json" &&
                read_file(entry.path(), 1 << 20).find("\"poststop\"") != std::string::npos) {
                return true;
            }
        }
    }
    return false;
}

}  // namespace brolga::runtime

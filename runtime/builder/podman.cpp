#include "runtime/builder/podman.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "join/fake_root.hpp"
#include "runtime/common/toml_text.hpp"

namespace brolga::runtime {

namespace {

/// Its database is kept with the rest of its state, so that each build starts with a new one.
constexpr const char* engine_settings = R"([containers]
pids_limit = 0
keyring = false
label = false
default_sysctls = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
static_dir = "{0}/database"
tmp_dir = "{0}/libpod"
[network]
network_config_dir = "{0}/networks"
)";

/// Without skip_mount_home, Podman would cover the images that are mounted on its layers.
constexpr const char* storage_settings = R"([storage]
driver = "overlay"
graphroot = {1}
runroot = "{0}/storage"
[storage.options.overlay]
ignore_chown_errors = "true"
skip_mount_home = "true"
)";

/// Bases have been judged as they came into a store. Any that Podman fetched itself would not be.
constexpr const char* policy = R"({"default": [{"type": "reject"}], "transports": {
  "dir": {"": [{"type": "insecureAcceptAnything"}]},
  "containers-storage": {"": [{"type": "insecureAcceptAnything"}]}}})";

}  // namespace

BuildPodman::BuildPodman(const edf::Site& site, const Workspace& workspace, Variables variables,
                         const Ids& user)
    : site_(site),
      state_(make_private_directory()),
      options_{site.podman.path,
               "--root=" + workspace.podman_storage(),
               "--runroot=" + state_ + "/storage",
               "--storage-driver=overlay",
               "--storage-opt=overlay.ignore_chown_errors=true",
               "--storage-opt=overlay.skip_mount_home=true"},
      variables_(std::move(variables)) {
    if (!find_program(site.podman.path, value_or(variables_, "PATH", system_path))) {
        throw Error("Podman is not installed: there is no " + quote(site.podman.path),
                    "an admin must install it or set podman.path; \"brolga doctor\" checks a node");
    }
    if (!site.podman.runtime.empty()) {
        options_.push_back("--runtime=" + site.podman.runtime);
    }
    options_.insert(options_.end(), site.podman.options.begin(), site.podman.options.end());

    const std::string settings = state_ + "/.config/containers";
    std::filesystem::create_directories(settings);
    std::filesystem::create_directory(state_ + "/run");
    write_file(settings + "/containers.conf", fmt::format(fmt::runtime(engine_settings), state_));
    write_file(settings + "/storage.conf", fmt::format(fmt::runtime(storage_settings), state_,
                                                       toml_string(workspace.podman_storage())));
    write_file(settings + "/policy.json", policy);

    // The rest of the user's variables stay, for proxies, --secret and --ssh.
    std::erase_if(variables_, [](const auto& variable) {
        const std::string& name = variable.first;
        return name.starts_with("XDG_") || name.starts_with("CONTAINER") ||
               name.starts_with("STORAGE_") || name.starts_with("BUILDAH_");
    });
    Variables own{{"HOME", state_},
                  {"TMPDIR", workspace.podman_temporary()},
                  {"XDG_RUNTIME_DIR", state_ + "/run"},
                  {"CONTAINERS_CONF", settings + "/containers.conf"},
                  {"CONTAINERS_STORAGE_CONF", settings + "/storage.conf"},
                  // With a bus, Podman would leave Slurm's cgroup for a scope of systemd's.
                  {"DBUS_SESSION_BUS_ADDRESS", "unix:path=" + state_ + "/no-bus"},
                  {"PODMAN_IGNORE_CGROUPSV1_WARNING", "1"},
                  {"_CONTAINERS_USERNS_CONFIGURED", "done"},
                  {"_CONTAINERS_ROOTLESS_UID", std::to_string(user.uid)},
                  {"_CONTAINERS_ROOTLESS_GID", std::to_string(user.gid)}};
    own.merge(variables_);
    variables_ = std::move(own);
}

Command BuildPodman::command(const Words& arguments) const {
    // Podman needs the filter as its steps do: COPY --chown and USER are its own work.
    Command command{.argv = options_, .env = variables_, .prepare = join::fake_root_calls};
    command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
    log::debug(shell_words(command.argv));
    return command;
}

int BuildPodman::show(const Words& arguments) const {
    Command shown = command(arguments);
    shown.fds = {{STDOUT_FILENO, STDERR_FILENO}, {STDERR_FILENO, STDERR_FILENO}};
    return spawn(shown).wait(Deadline::never()).value_or(1);
}

std::optional<std::string> BuildPodman::try_to(const Words& arguments) const {
    const Output output = run(command(arguments), Deadline::after(site_.timeouts.import));
    return output.status == 0 ? std::optional(output.out) : std::nullopt;
}

std::string BuildPodman::ask(const Words& arguments, const std::string& purpose) const {
    const Output output = run(command(arguments), Deadline::after(site_.timeouts.import));
    if (output.status != 0) {
        throw Error(fmt::format("Podman could not {}: {}", purpose, trim(output.err)),
                    "if its cache is damaged, build with --clean, and then again");
    }
    return output.out;
}

void BuildPodman::remove_containers() const {
    Words removal = split(try_to({"ps", "--all", "--external", "--quiet"}).value_or(""), '\n');
    if (!removal.empty()) {
        removal.insert(removal.begin(), {"rm", "--force"});
        try_to(removal);
    }
}

}  // namespace brolga::runtime

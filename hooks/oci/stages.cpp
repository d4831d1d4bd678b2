#include "hooks/oci/stages.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "hooks/actions/actions.hpp"
#include "hooks/actions/ssh.hpp"
#include "hooks/injection/registration.hpp"
#include "hooks/oci/handover.hpp"
#include "hooks/oci/hook_log.hpp"

namespace brolga::hooks {

namespace {

using nlohmann::json;

constexpr size_t max_planned_size = 16 << 20;

ContainerConfig read_container(const json& config, const HookSettings& settings) {
    ContainerConfig container{
        .annotations = config.value("annotations", Annotations()),
        .variables = parse_variables(config.at("process").value("env", Names())),
        .state_directory = settings.state_directory,
        .is_joined_by_tasks = !settings.state_directory.empty(),
    };
    for (const json& mount : config.value("mounts", json::array())) {
        const Names options = mount.value("options", Names());
        if (contains(options, "bind") || contains(options, "rbind")) {
            container.mounts.push_back({mount.value("source", ""), mount.value("destination", "")});
        }
    }
    if (settings.state_directory.empty()) {
        container.state_directory = "/tmp/brolga-hooks-" + random_token();
        container.host_home = value_or(container.variables, "HOME");
    } else {
        const json planned =
            json::parse(read_file(planned_file(settings.state_directory), max_planned_size));
        planned.at("user_variables").get_to(container.user_variables);
        planned.at("devices").get_to(container.devices);
        planned.at("host_home").get_to(container.host_home);
    }
    return container;
}

void add_mount(json& config, const Bind& bind) {
    config["mounts"].push_back({{"type", "bind"},
                                {"source", bind.source},
                                {"destination", bind.target},
                                {"options", Names{"rbind", bind.writable ? "rw" : "ro"}}});
}

void add_device(json& config, const ContainerConfig& container, const std::string& path) {
    if (std::any_of(container.mounts.begin(), container.mounts.end(), [&](const Bind& bind) {
            return bind.source == bind.target && is_within(path, bind.target);
        })) {
        return;
    }
    add_mount(config, {path, path, true});
    // Only a container of root's has a list of the devices that it may open.
    const json::json_pointer allowed("/linux/resources/devices");
    struct stat status {};
    if (config.contains(allowed) && stat(path.c_str(), &status) == 0 && S_ISCHR(status.st_mode)) {
        config[allowed].push_back({{"allow", true},
                                   {"type", "c"},
                                   {"major", major(status.st_rdev)},
                                   {"minor", minor(status.st_rdev)},
                                   {"access", "rw"}});
    }
}

void set_variables(json& config, const Variables& changes) {
    Names entries = config["process"].value("env", Names());
    std::erase_if(entries, [&](const std::string& entry) {
        return changes.contains(entry.substr(0, entry.find('=')));
    });
    for (const auto& [name, value] : changes) {
        if (!value.empty()) {
            entries.push_back(fmt::format("{}={}", name, value));
        }
    }
    config["process"]["env"] = entries;
}

}  // namespace

std::string precreate(const HookSettings& settings, const std::string& configuration,
                      ReadCache& cache) {
    json config = json::parse(configuration);
    const ContainerConfig container = read_container(config, settings);
    ImageLibraries image =
        cache.image
            ? ImageLibraries(std::move(*cache.image), container.variables)
            : ImageLibraries(config.at("root").at("path").get<std::string>(), container.variables);
    const ContainerEdits edits = plan_edits(cache.catalogue, container, cache.host, image);
    for (const std::string& warning : edits.warnings) {
        tell_user(settings.state_directory, {Report::Kind::warning, warning});
    }
    register_libraries(edits, image);
    for (const Bind& bind : edits.mounts) {
        add_mount(config, bind);
    }
    for (const std::string& device : edits.devices) {
        add_device(config, container, device);
    }
    set_variables(config, edits.variables);

    if (const Feature* feature = edits.acting("ssh")) {
        const SshServer server = prepare_ssh(*feature, container, image);
        for (const Bind& bind : server.mounts) {
            add_mount(config, bind);
        }
        config["hooks"]["createRuntime"].push_back(hook_call("ssh", settings, server.arguments));
    }
    if (const Feature* feature = edits.acting("mps")) {
        const std::string& state = container.state_directory;
        if (settings.state_directory.empty()) {
            if (mkdir(state.c_str(), 0700) != 0) {
                throw SystemError("cannot make " + quote(state));
            }
            config["hooks"]["poststop"].push_back(hook_call("poststop", settings, {state}));
        }
        start_mps(*feature, state);
        add_mount(config, {mps_directory(state), mps_directory(state), true});
    }
    return to_text(config);
}

std::optional<std::string> precreate_ahead(const HookSettings& settings,
                                           const std::string& configuration) {
    const Fd reader = settings.state_directory.empty()
                          ? Fd()
                          : wire::connect_to(read_ahead_socket(settings.state_directory));
    auto answer = reader && wire::send(reader.get(), {configuration})
                      ? wire::receive(reader.get(), Deadline::never())
                      : std::nullopt;
    if (answer && answer->words.size() > 1) {
        throw Error(answer->words[0], answer->words[1]);
    }
    return answer ? std::optional(std::move(answer->words.at(0))) : std::nullopt;
}

int container_pid(const std::string& state) {
    return json::parse(state).at("pid").get<int>();
}

std::string standard_definition(const std::string& site_directory) {
    const json switches{{R"(\.enabled$|^com\.pyxis\.)", "^(true|auto)$"}};
    return hook_definition("precreate", {site_directory, ""}, {{"annotations", switches}});
}

}  // namespace brolga::hooks

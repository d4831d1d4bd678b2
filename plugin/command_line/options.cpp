#include "plugin/command_line/options.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::plugin {

namespace {

bool matches(const char* words, const std::string& value) {
    return fnmatch(words, value.c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

bool is_true(const std::string& variable, const std::string& value) {
    if (!matches("@(1|true|yes|y|on|0|false|no|n|off)", value)) {
        throw Error(fmt::format("{} is {}", variable, quote(value)), "set it to 1 or 0");
    }
    return matches("@(1|true|yes|y|on)", value);
}

GivenOptions options_in_variables(const Variables& variables) {
    GivenOptions found;
    for (const Option& option : own_options()) {
        const std::string name = option.name;
        std::string variable = "PYXIS_" + name;
        std::transform(variable.begin(), variable.end(), variable.begin(), [](char letter) {
            return letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
        });
        const std::string value = value_or(variables, variable);
        if (!name.starts_with("container-") || value.empty()) {
            continue;
        }
        if (option.argument != nullptr) {
            found.push_back(fmt::format("{}={}", name, value));
        } else if (is_true(variable, value)) {
            found.push_back(name + "=");
        } else if (name == "container-writable" || name == "container-readonly") {
            found.emplace_back(name == "container-writable" ? "container-readonly="
                                                            : "container-writable=");
        } else if (name != "container-entrypoint-log") {
            found.push_back(fmt::format("no-{}=", name));
        }
    }
    return found;
}

struct EnrootSwitch {
    const char* variable;
    /// The options that its two values stand for. Without `on`, Brolga has nothing like it.
    const char* on = nullptr;
    const char* off = nullptr;
};

/// Enroot's other variables choose its own paths, caches and downloads.
constexpr std::array enroot_switches{
    EnrootSwitch{"ENROOT_REMAP_ROOT", "container-remap-root=", "no-container-remap-root="},
    EnrootSwitch{"ENROOT_MOUNT_HOME", "container-mount-home=", "no-container-mount-home="},
    EnrootSwitch{"ENROOT_ROOTFS_WRITABLE", "container-writable=", "container-readonly="},
    EnrootSwitch{"ENROOT_UNSHARE_NET", "container-unshare=net"},
    EnrootSwitch{"ENROOT_UNSHARE_IPC", "container-unshare=ipc"},
    EnrootSwitch{"ENROOT_UNSHARE_UTS", "container-unshare=uts"},
    EnrootSwitch{"ENROOT_UNSHARE_PID"},
    EnrootSwitch{"ENROOT_RESTRICT_DEV"},
    EnrootSwitch{"ENROOT_LOGIN_SHELL"},
    EnrootSwitch{"ENROOT_ALLOW_SUPERUSER"},
};

/// Enroot takes any other word for yes, even "0", which its user is unlikely to mean.
bool is_true_for_enroot(const std::string& variable, const std::string& value) {
    if (!matches("@(y|yes|t|true|1|on|n|no|f|false)", value)) {
        throw Error(fmt::format("{} is {}", variable, quote(value)), "set it to yes or no");
    }
    return !matches("@(n|no|f|false)", value);
}

GivenOptions options_in_enroot_variables(const Variables& variables) {
    GivenOptions found;
    for (const auto& [variable, on, off] : enroot_switches) {
        const std::string value = value_or(variables, variable);
        // That one means nothing for any user but root.
        if (value.empty() ||
            (std::string_view(variable) == "ENROOT_ALLOW_SUPERUSER" && getuid() != 0)) {
            continue;
        }
        const bool is_on = is_true_for_enroot(variable, value);
        if (is_on && on == nullptr) {
            throw Error(fmt::format("{}={} asks for what Brolga does not do", variable, value),
                        "unset it; docs/guides/migrating.md says how containers differ");
        }
        if (const char* option = is_on ? on : off) {
            found.emplace_back(option);
        }
    }
    return found;
}

}  // namespace

const std::vector<Option>& own_options() {
    static const std::vector<Option> options{
        {"environment", "EDF",
         "Run in the container that this environment definition file describes: a path, a name "
         "on EDF_PATH, or \"none\" for the host"},
        {"edf", "EDF", "The same as --environment"},
        {"environment-name", "NAME", "Keep the container for later steps of the job"},
        {"pull", "POLICY", "When to ask the registry: missing, newer, always or never"},
        {"container-image", "IMAGE", "The image to run, in place of the EDF's"},
        {"container-mounts", "SRC:DST[:FLAGS][,...]", "Further mounts"},
        {"container-workdir", "PATH", "The working directory in the container"},
        {"container-name", "NAME[:FLAG]",
         "The same as --environment-name. The flag is auto, create, exec or no_exec"},
        {"container-env", "NAME[,...]", "Variables whose values here replace the image's"},
        {"container-save", "PATH", "Save the container as a SquashFS file when the step ends"},
        {"container-writable", nullptr, "Make the container's root writable"},
        {"container-readonly", nullptr, "Make the container's root read-only"},
        {"container-entrypoint", nullptr, "Run the image's entrypoint"},
        {"no-container-entrypoint", nullptr, "Do not run the image's entrypoint"},
        {"container-entrypoint-log", nullptr, "Show the entrypoint's output"},
        {"container-mount-home", nullptr, "Mount your home directory"},
        {"no-container-mount-home", nullptr, "Do not mount your home directory"},
        {"container-remap-root", nullptr, "Appear as root in the container"},
        {"no-container-remap-root", nullptr, "Keep your own user id in the container"},
        {"container-unshare", "NS[,...]", "Give the container its own net, ipc or uts namespace"},
    };
    return options;
}

std::string site_name(std::string_view name, const Settings& settings, bool has_pyxis_options) {
    if (name.find("container-") != std::string_view::npos) {
        return has_pyxis_options ? std::string(name) : "";
    }
    if (settings.option == "environment") {
        return std::string(name);
    }
    if (name == "environment") {
        return settings.option;
    }
    return name == "edf" ? "" : settings.option + (name == "pull" ? "-pull" : "-name");
}

bool has_option(const GivenOptions& options, const std::string& name) {
    return std::any_of(options.begin(), options.end(),
                       [&](const std::string& option) { return option.starts_with(name + "="); });
}

bool replaces_image(const std::string& option) {
    return option.starts_with("environment=") || option.starts_with("edf=") ||
           option.starts_with("container-image=");
}

bool asks_for_host(const GivenOptions& options) {
    const auto last = std::find_if(options.rbegin(), options.rend(), replaces_image);
    return last != options.rend() && (*last == "environment=none" || *last == "edf=none");
}

bool names_edf(const GivenOptions& options) {
    return has_option(options, "environment") || has_option(options, "edf");
}

bool variables_ask_for_container(const Variables& variables) {
    return !value_or(variables, "PYXIS_CONTAINER_IMAGE").empty() ||
           !value_or(variables, "PYXIS_CONTAINER_NAME").empty();
}

bool add_pyxis_variables(GivenOptions& options, const Variables& variables, bool inherits) {
    if (!inherits && !variables_ask_for_container(variables) &&
        !has_option(options, "container-image") && !has_option(options, "container-name")) {
        return false;
    }
    if (names_edf(options)) {
        return true;
    }
    GivenOptions implied = options_in_variables(variables);
    std::erase_if(implied, [&](const std::string& option) {
        return has_option(options, option.substr(0, option.find('=')));
    });
    options.insert(options.begin(), implied.begin(), implied.end());
    implied = options_in_enroot_variables(variables);
    options.insert(options.begin(), implied.begin(), implied.end());
    return true;
}

std::vector<std::string> enroot_variables() {
    std::vector<std::string> names;
    for (const EnrootSwitch& each : enroot_switches) {
        if (each.on != nullptr) {
            names.emplace_back(each.variable);
        }
    }
    return names;
}

std::string with_node_feature(std::string_view option, const std::string& given,
                              const std::string& feature) {
    // With a count anywhere in it, Slurm no longer asks any feature of every node.
    if (given.find('*') != std::string::npos) {
        throw Error(fmt::format("--{}={} has a count, so Slurm could choose nodes that lack "
                                "the feature {} and cannot run containers",
                                option, given, quote(feature)),
                    "leave the count out, or use a heterogeneous job with a constraint for "
                    "each component");
    }
    // Slurm reads "a|b&c" from left to right.
    return ("&" + given).ends_with("&" + feature) ? given
                                                  : given + (given.empty() ? "" : "&") + feature;
}

}  // namespace brolga::plugin

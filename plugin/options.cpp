#include "plugin/options.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "plugin/pyxis.hpp"

namespace brolga::plugin {

namespace {

struct Option {
    const char* name;
    /// Null for a switch.
    const char* argument;
    const char* help;
};

constexpr std::array options{
    Option{"environment", "EDF",
           "Run in the container that this environment definition file describes: a path, a name "
           "on EDF_PATH, or \"none\" for the host"},
    Option{"edf", "EDF", "The same as --environment"},
    Option{"environment-name", "NAME", "Keep the container for later steps of the job"},
    Option{"pull", "POLICY", "When to ask the registry: missing, newer, always or never"},
    Option{"container-image", "IMAGE", "The image to run, in place of the EDF's"},
    Option{"container-mounts", "SRC:DST[:FLAGS][,...]", "Further mounts"},
    Option{"container-workdir", "PATH", "The working directory in the container"},
    Option{"container-name", "NAME", "The same as --environment-name"},
    Option{"container-env", "NAME[,...]", "Variables whose values here replace the image's"},
    Option{"container-save", "PATH", "Save the container as a SquashFS file when the step ends"},
    Option{"container-writable", nullptr, "Make the container's root writable"},
    Option{"container-readonly", nullptr, "Make the container's root read-only"},
    Option{"container-entrypoint", nullptr, "Run the image's entrypoint"},
    Option{"no-container-entrypoint", nullptr, "Do not run the image's entrypoint"},
    Option{"container-entrypoint-log", nullptr, "Show the entrypoint's output"},
    Option{"container-mount-home", nullptr, "Mount your home directory"},
    Option{"no-container-mount-home", nullptr, "Do not mount your home directory"},
    Option{"container-remap-root", nullptr, "Appear as root in the container"},
    Option{"no-container-remap-root", nullptr, "Keep your own user id in the container"},
};

std::vector<std::string> given;

int remember(int index, const char* value, int /*remote*/) noexcept {
    try {
        const Option& option = options.at(index);
        const bool has_value = option.argument != nullptr && value != nullptr;
        given.push_back(std::string(option.name) + "=" + (has_value ? value : ""));
        return 0;
    } catch (const std::exception&) {
        return -1;
    }
}

/// Empty if the site does not offer the option.
std::string site_name(std::string_view name, const Settings& settings) {
    if (name.find("container-") != std::string_view::npos) {
        return pyxis::options_are_ours(settings) ? std::string(name) : "";
    }
    if (settings.option == "environment") {
        return std::string(name);
    }
    if (name == "environment") {
        return settings.option;
    }
    return name == "edf" ? "" : settings.option + (name == "pull" ? "-pull" : "-name");
}

bool is_true(const std::string& variable, const std::string& value) {
    const auto is_one_of = [&](const char* words) {
        return fnmatch(words, value.c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    };
    if (!is_one_of("@(1|true|yes|y|on|0|false|no|n|off)")) {
        throw Error(fmt::format("{} is {}", variable, quote(value)), "set it to 1 or 0");
    }
    return is_one_of("@(1|true|yes|y|on)");
}

}  // namespace

void register_options(spank_t spank, const Settings& settings) {
    for (size_t index = 0; index < options.size(); ++index) {
        const Option& option = options[index];
        std::string name = site_name(option.name, settings);
        if (name.empty()) {
            continue;
        }
        std::string help = std::string("[brolga] ") + option.help;
        spank_option entry{.name = name.data(),
                           .arginfo = const_cast<char*>(option.argument),
                           .usage = help.data(),
                           .has_arg = option.argument != nullptr ? 1 : 0,
                           .val = static_cast<int>(index),
                           .cb = remember};
        // Slurm copies the entry, and itself reports a name that another plugin has taken.
        spank_option_register(spank, &entry);
    }
}

std::vector<std::string> options_in_variables(const Variables& variables) {
    std::vector<std::string> found;
    for (const Option& option : options) {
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

std::vector<std::string> take_options() {
    return std::exchange(given, {});
}

}  // namespace brolga::plugin

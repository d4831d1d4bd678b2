#include "plugin/pyxis.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "plugin/step_state.hpp"

namespace brolga::plugin::pyxis {

namespace {

/// Slurm sets one for each option that was given or inherited, before the plugins' post_opt.
constexpr std::string_view option_prefix = "_SLURM_SPANK_OPTION_pyxis_";

/// Slurm opens every plugin before it calls the first, so their order does not matter.
bool is_loaded() {
    static const bool loaded = dl_iterate_phdr(
                                   [](dl_phdr_info* library, size_t, void*) {
                                       const char* file = basename(library->dlpi_name);
                                       return std::strstr(file, "spank_pyxis") != nullptr ? 1 : 0;
                                   },
                                   nullptr) != 0;
    return loaded;
}

bool is_loaded_under_another_name() {
    std::vector<const char*> files;
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void* found) {
            static_cast<std::vector<const char*>*>(found)->push_back(library->dlpi_name);
            return 0;
        },
        &files);
    return std::any_of(files.begin(), files.end(), [](const char* file) {
        const std::unique_ptr<void, int (*)(void*)> library(dlopen(file, RTLD_LAZY | RTLD_NOLOAD),
                                                            dlclose);
        const void* name = library ? dlsym(library.get(), "plugin_name") : nullptr;
        return name != nullptr && std::strcmp(static_cast<const char*>(name), "pyxis") == 0;
    });
}

/// The option or variable that asks for Pyxis, or nothing.
std::string what_asks(const Variables& variables) {
    const auto option = variables.lower_bound(std::string(option_prefix));
    if (option != variables.end() && option->first.starts_with(option_prefix)) {
        std::string name = "--" + option->first.substr(option_prefix.size());
        std::replace(name.begin(), name.end(), '_', '-');
        return name;
    }
    for (const char* name : {"PYXIS_CONTAINER_IMAGE", "PYXIS_CONTAINER_NAME"}) {
        if (variables.contains(name)) {
            return name;
        }
    }
    return "";
}

}  // namespace

bool options_are_ours(const Settings& settings) {
    return settings.pyxis_options.value_or(!is_loaded());
}

bool variables_are_ours(const Settings& settings) {
    return options_are_ours(settings) && !is_loaded();
}

void refuse_second_container(const Variables& variables, const Settings& settings) {
    const std::string asking = is_loaded() ? what_asks(variables) : "";
    if (asking.empty()) {
        return;
    }
    const std::string ours = "--" + settings.option;
    throw Error("this asks for both Brolga (" + ours + ") and Pyxis (" + asking + ")",
                "either may be inherited from the job. For Pyxis, give " + ours +
                    "=none; for Brolga, drop " + asking + " and say it in the EDF");
}

bool is_missed(spank_t spank) {
    const auto has = [&](const char* option) {
        const std::string name = "SLURM_SPANK_" + std::string(option_prefix) + option;
        return node::has_variable(spank, name.c_str());
    };
    // A submitting command spends the variable if it is ours. Only an empty value fits one byte.
    char first = 0;
    const bool names_image =
        spank_getenv(spank, "PYXIS_CONTAINER_IMAGE", &first, 1) == ESPANK_NOSPACE;
    return (has("container_image") || has("container_name") || names_image) && !is_loaded() &&
           !is_loaded_under_another_name();
}

}  // namespace brolga::plugin::pyxis

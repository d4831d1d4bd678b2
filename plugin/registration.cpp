#include "plugin/registration.hpp"

#include <utility>

#include "plugin/pyxis.hpp"

namespace brolga::plugin {

namespace {

GivenOptions given;

int remember(int index, const char* value, int /*remote*/) noexcept {
    try {
        const Option& option = own_options().at(index);
        const bool has_value = option.argument != nullptr && value != nullptr;
        given.push_back(std::string(option.name) + "=" + (has_value ? value : ""));
        return 0;
    } catch (const std::exception&) {
        return -1;
    }
}

}  // namespace

void register_options(spank_t spank, const Settings& settings) {
    for (size_t index = 0; index < own_options().size(); ++index) {
        const Option& option = own_options()[index];
        std::string name = site_name(option.name, settings, pyxis::options_are_ours(settings));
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

GivenOptions take_options() {
    return std::exchange(given, {});
}

}  // namespace brolga::plugin

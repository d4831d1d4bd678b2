#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/layout.hpp"
#include "hooks/oci/stages.hpp"

// What the code that sets a hook up (keeper/) and the hook itself (stages.cpp) agree on.
namespace brolga::hooks {

inline constexpr int hook_timeout_seconds = 60;

/// What `set_up_hooks` knows and an OCI configuration does not say.
inline std::string planned_file(const std::string& state_directory) {
    return state_directory + "/hooks-launch.json";
}

inline std::string read_ahead_socket(const std::string& state_directory) {
    return state_directory + "/read-ahead.sock";
}

inline std::string to_text(const nlohmann::json& value, int indent = -1) {
    return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

inline nlohmann::json hook_call(const std::string& stage, const HookSettings& settings,
                                const Names& more = {}) {
    Names arguments{"brolga-hook", stage, settings.site_directory, settings.state_directory};
    arguments.insert(arguments.end(), more.begin(), more.end());
    return {{"path", installed_path("libexec/brolga/brolga-hook")},
            {"args", arguments},
            {"timeout", hook_timeout_seconds}};
}

inline std::string hook_definition(const std::string& stage, const HookSettings& settings,
                                   const nlohmann::json& when) {
    const nlohmann::json text{{"version", "1.0.0"},
                              {"hook", hook_call(stage, settings)},
                              {"when", when},
                              {"stages", Names{stage}}};
    return to_text(text, 2) + "\n";
}

}  // namespace brolga::hooks

#include "runtime/keeper/container/variables.hpp"

#include <algorithm>
#include <cctype>

#include "runtime/common/container.hpp"
#include "runtime/keeper/container/podman.hpp"

namespace brolga::runtime {

namespace {

/// Podman and shells set these for the one process that they start.
bool is_incidental(std::string_view name) {
    return name == "_" || name == "SHLVL" || name == "PWD" || name == "OLDPWD" ||
           name == "HOSTNAME" || name == "TERM" || name == "container";
}

/// Shells drop names such as "BASH_FUNC_module%%" without meaning to unset them.
bool is_shell_name(const std::string& name) {
    return std::all_of(name.begin(), name.end(), [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '_';
    });
}

}  // namespace

Variables podman_variables(const Plan& plan, const join::Step& step, const std::string& home) {
    Variables variables = starting_variables(plan.environment, step.variables, plan.image());
    std::erase_if(variables, [](const auto& entry) {
        const std::string& name = entry.first;
        return !podman_can_carry(name, entry.second) || name.starts_with("SLURM_BROLGA_") ||
               name == "SLURM_EDF_EXPANDED" || name == "PMI_FD";
    });
    variables.emplace("HOME", home);
    return variables;
}

join::Changes find_additions(const Plan& plan, const join::Step& step, const Variables& given,
                             const Variables& reported, const std::string& home) {
    join::Changes additions = join::Changes::between(given, reported);
    std::erase_if(additions.set, [&](const auto& entry) {
        // Podman supplies a PATH and a HOME even where the EDF has unset them.
        const auto own = plan.environment.env.find(entry.first);
        const bool is_own = own != plan.environment.env.end();
        // A SIF's scripts may extend the EDF's list of paths, but not replace its value.
        const bool replaced =
            is_own && !plan.image().config.launcher.empty() &&
            (":" + entry.second + ":").find(":" + own->second.value + ":") == std::string::npos;
        return is_incidental(entry.first) || replaced || (is_own && own->second.value.empty());
    });
    std::erase_if(additions.unset, [](const std::string& name) {
        return is_incidental(name) || !is_shell_name(name);
    });
    if (!step.variables.contains("HOME") && !plan.environment.env.contains("HOME")) {
        additions.set.emplace("HOME", home);
    }
    return additions;
}

}  // namespace brolga::runtime

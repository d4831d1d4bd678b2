#include "runtime/keeper/container/variables.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "edf/slurm_variables.hpp"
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

/// An image's PMIx rarely matches the host's: it may lack munge, and its shared memory may have
/// another layout. These two settings work between any releases.
void add_pmix_defaults(Variables& variables, const edf::Environment& resolved) {
    const auto add_default = [&](const char* name, const char* value, const char* servers) {
        if (!resolved.env.contains(name) &&
            value_or(variables, servers).find(value) != std::string::npos) {
            variables.emplace(name, value);
        }
    };
    add_default("PMIX_MCA_psec", "native", "PMIX_SECURITY_MODE");
    add_default("PMIX_MCA_gds", "hash", "PMIX_GDS_MODULE");
}

/// Where the container would supply or drop a variable, what --export gave it wins. Elsewhere Slurm
/// has already put what a bare step gets.
void keep_exported_values(Variables& variables, const edf::Environment& resolved,
                          const Variables& job, const Variables& image) {
    for (const auto& [carrier, value] : job) {
        if (!carrier.starts_with(join::exported_prefix)) {
            continue;
        }
        const std::string name = carrier.substr(std::strlen(join::exported_prefix));
        const auto edfs = resolved.env.find(name);
        const bool in_edf = edfs != resolved.env.end();
        const bool is_containers =
            in_edf || image.contains(name) || name == "PATH" || !variables.contains(name);
        if (is_containers && !(in_edf && edfs->second.origin.locked) &&
            !(edf::belongs_to_slurm(name) && job.contains(name))) {
            variables[name] = value;
        }
    }
}

}  // namespace

Variables starting_variables(const edf::Environment& resolved, const Variables& job,
                             const parallax::Image& image) {
    Variables variables = edf::container_variables(resolved, job, image.config.env);
    for (const char* name :
         {join::save_variable, join::broadcast_variable, join::prolog_variable}) {
        variables.erase(name);
    }
    if (const auto own = join::without_batch_guard(variables)) {
        variables[join::batch_guard_variable] = *own;
    } else {
        variables.erase(join::batch_guard_variable);
    }
    keep_exported_values(variables, resolved, job, image.config.env);
    std::erase_if(variables,
                  [](const auto& entry) { return entry.first.starts_with(join::pyxis_prefix); });
    if (resolved.image) {
        add_pmix_defaults(variables, resolved);
        variables["BROLGA_IMAGE"] = image.name;
        variables["BROLGA_IMAGE_DIGEST"] = image.digest;
    }
    return variables;
}

hooks::PlannedContainer describe_for_hooks(const edf::Environment& resolved, const edf::Site& site,
                                           Variables variables) {
    hooks::PlannedContainer launch{.site_directory = site.directory,
                                   .variables = std::move(variables)};
    launch.site_hooks_directories = site.podman.hooks_dirs;
    for (const auto& [key, setting] : resolved.annotations) {
        launch.annotations[key] = setting.value;
    }
    for (const auto& device : resolved.devices) {
        launch.devices.push_back(device.value);
    }
    for (const auto& [name, setting] : resolved.env) {
        launch.user_variables.push_back(name);
    }
    return launch;
}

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

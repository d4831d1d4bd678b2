#include "runtime/common/step_files.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/layout.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

/// A path in slurm.conf may hold the node's name and its host name.
std::string on_this_node(std::string path, const Variables& variables) {
    const std::string host = host_name();
    for (const auto& [mark, name] : {std::pair("%h", host.substr(0, host.find('.'))),
                                     std::pair("%n", value_or(variables, "SLURMD_NODENAME"))}) {
        if (const size_t at = path.find(mark); at != std::string::npos) {
            path.replace(at, 2, name);
        }
    }
    return path;
}

std::vector<std::string> step_paths(const join::Step& step) {
    const Variables& variables = step.variables;
    std::vector<std::string> paths{value_or(variables, "PMIX_SERVER_TMPDIR"),
                                   value_or(variables, "PALS_SPOOL_DIR")};
    // Its numbers are those of a heterogeneous job's first component, and so not always ours.
    constexpr std::string_view pmix_prefix = "slurm.pmix.";
    if (const std::string name = value_or(variables, "PMIX_NAMESPACE");
        name.starts_with(pmix_prefix)) {
        const std::string numbers = name.substr(pmix_prefix.size());
        // Slurm does not say where this one is, and has named it in two ways.
        for (const std::string& base :
             {value_or(variables, "SLURM_PMIX_TMPDIR"),
              on_this_node(step.temporary_directory, variables), std::string("/tmp")}) {
            paths.push_back(fmt::format("{}/spmix_appdir_{}", base, numbers));
            paths.push_back(fmt::format("{}/spmix_appdir_{}_{}", base, getuid(), numbers));
        }
    }
    if (step.step == join::batch_step) {
        paths.push_back(step.command);
    } else if (variables.contains(join::broadcast_variable)) {
        const std::string name = fmt::format("slurm_bcast_{}.{}_{}", step.job, step.step,
                                             value_or(variables, "SLURMD_NODENAME"));
        paths.push_back(step.command + (step.command.ends_with('/') ? name : ""));
    }
    return paths;
}

}  // namespace

Mounts step_mounts(const join::Step& step, const Mounts& existing) {
    Mounts mounts;
    for (const std::string& given : step_paths(step)) {
        const std::string path = fs::path(given + "/.").lexically_normal().parent_path();
        if (exists_on_host(given) && path_on_host(path, existing) != path) {
            mounts.push_back({.source = path, .target = path});
        }
    }
    // Slurm runs the site's prolog after the task has entered the container, where it or its
    // interpreter may be missing. A stand-in has the host run it.
    if (exists_on_host(step.task_prolog)) {
        mounts.push_back({.source = installed_path("libexec/brolga/brolga-guest"),
                          .target = fs::path(step.task_prolog).lexically_normal(),
                          .flags = {"ro"}});
    }
    return mounts;
}

}  // namespace brolga::runtime

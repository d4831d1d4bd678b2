#include "runtime/common/mounts.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "parallax/image_file/image_file.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;
using Kind = edf::Mount::Kind;

namespace {

bool exists(const std::string& path) {
    return path.starts_with('/') && access(path.c_str(), F_OK) == 0;
}

std::string rebased(const std::string& path, const std::string& from, const std::string& to) {
    const std::string rest = path.substr(from == "/" ? 0 : from.size());
    return rest.empty() || rest == "/" ? to : (to == "/" ? "" : to) + rest;
}

/// The mount that shows at `path`.
const edf::Mount* innermost(const std::string& path, const Mounts& mounts) {
    const edf::Mount* found = nullptr;
    for (const edf::Mount& mount : mounts) {
        if (is_within(path, mount.target) &&
            (found == nullptr || mount.target.size() >= found->target.size())) {
            found = &mount;
        }
    }
    return found;
}

bool hides_a_file(const edf::Mount& umount, const Mounts& mounts) {
    const fs::path target = umount.target;
    const auto parent = path_on_host(target.parent_path(), mounts);
    std::error_code absent;
    return parent && fs::is_regular_file(*parent / target.filename(), absent);
}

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

bool Binding::has_flag(std::string_view flag) const {
    return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

Mounts effective_mounts(const Mounts& mounts) {
    Mounts result;
    for (const edf::Mount& mount : mounts) {
        const bool has_source = mount.kind == Kind::bind || mount.kind == Kind::squashfs;
        if (has_source && mount.has_flag("nofail") && !exists(mount.source)) {
            continue;
        }
        std::erase_if(result, [&](const edf::Mount& old) { return old.target == mount.target; });
        result.push_back(mount);
    }
    // "umount" has done its work by now, unless the target is part of a larger mount.
    const Mounts all = result;
    std::erase_if(result, [&](const edf::Mount& mount) {
        if (mount.kind != Kind::umount) {
            return false;
        }
        const fs::path target = mount.target;
        const bool is_hosts = is_within(mount.target, "/dev") || is_within(mount.target, "/sys");
        const auto parent =
            is_hosts ? target.parent_path().string() : path_on_host(target.parent_path(), all);
        return parent ? !exists(*parent + "/" + target.filename().string())
                      : !is_under_mount(target.parent_path(), all);
    });
    std::stable_sort(result.begin(), result.end(),
                     [](const auto& a, const auto& b) { return a.target < b.target; });
    return result;
}

std::vector<std::string> task_prologs(const join::Step& step) {
    std::vector<std::string> prologs{step.task_prolog,
                                     value_or(step.variables, join::prolog_variable)};
    std::erase_if(prologs, [](const std::string& path) { return !exists(path); });
    return prologs;
}

Mounts step_mounts(const join::Step& step, const Mounts& existing) {
    Mounts mounts;
    for (const std::string& given : step_paths(step)) {
        const std::string path = fs::path(given + "/.").lexically_normal().parent_path();
        if (exists(given) && path_on_host(path, existing) != path) {
            mounts.push_back({.source = path, .target = path});
        }
    }
    // Slurm runs these after the task has entered the container, where they or their interpreters
    // may be missing. A stand-in has the host run them.
    for (const std::string& prolog : task_prologs(step)) {
        mounts.push_back({.source = installed_path("libexec/brolga/brolga-guest"),
                          .target = fs::path(prolog).lexically_normal(),
                          .flags = {"ro"}});
    }
    return mounts;
}

void check_targets(int root, const Mounts& mounts) {
    for (const edf::Mount& mount : mounts) {
        const Fd target = open_in_root(root, mount.target, O_PATH);
        struct stat status {};
        if (!target || fstat(target.get(), &status) != 0 || is_within(mount.target, "/dev") ||
            is_under_mount(fs::path(mount.target).parent_path(), mounts)) {
            continue;
        }
        const bool directory = mount.kind != Kind::bind || fs::is_directory(mount.source);
        if (directory != S_ISDIR(status.st_mode)) {
            throw Error(
                fmt::format("{}: a {} cannot be mounted on {}, a {} in the image",
                            mount.origin.to_string(), directory ? "directory" : "file",
                            quote(mount.target), directory ? "file" : "directory"),
                directory ? "choose another target" : "end the target with the file's own name");
        }
    }
}

Binding stage(const edf::Mount& mount, const Mounts& all, const std::string& directory,
              Filesystems& filesystems) {
    Binding binding{mount.source, mount.target, mount.flags};
    if (mount.kind == Kind::bind) {
        return binding;
    }
    binding.source = directory + "/mount-" + random_token();
    if (mount.kind == Kind::squashfs) {
        filesystems.mount_image(parallax::open_image_file(mount.source), binding.source);
    } else if (mount.kind == Kind::umount && hides_a_file(mount, all)) {
        write_file(binding.source, "");
    } else {
        fs::create_directory(binding.source);
    }
    if (mount.kind == Kind::tmpfs) {
        chmod(binding.source.c_str(), 01777);
    } else {
        binding.flags = {"ro"};
    }
    return binding;
}

std::optional<std::string> path_inside(const std::string& host_path, const Mounts& mounts) {
    if (path_on_host(host_path, mounts) == host_path) {
        return host_path;
    }
    for (const edf::Mount& mount : mounts) {
        std::error_code ignored;
        const std::string source = fs::weakly_canonical(mount.source, ignored);
        if (mount.kind == Kind::bind && !source.empty() && is_within(host_path, source)) {
            std::string inside = rebased(host_path, source, mount.target);
            if (innermost(inside, mounts) == &mount) {
                return inside;
            }
        }
    }
    return std::nullopt;
}

std::optional<std::string> path_on_host(const std::string& path, const Mounts& mounts) {
    const edf::Mount* mount = innermost(path, mounts);
    if (mount == nullptr || mount->kind != Kind::bind) {
        return std::nullopt;
    }
    return rebased(path, mount->target, mount->source);
}

bool is_under_mount(const std::string& path, const Mounts& mounts) {
    return innermost(path, mounts) != nullptr;
}

}  // namespace brolga::runtime

#include "runtime/visitor.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/mount.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/trust/admission.hpp"
#include "runtime/furnish.hpp"
#include "runtime/holder.hpp"
#include "runtime/image_options.hpp"
#include "runtime/namespaces.hpp"
#include "runtime/plan.hpp"

namespace brolga::runtime {

namespace {

/// The names and images of a pod's other containers.
std::vector<std::string> companions_of(const Request& request) {
    std::vector<std::string> companions;
    if (request.pod) {
        for (const pod::Member& member : request.pod->members) {
            const auto& image = member.environment.image;
            companions.push_back(member.name + " " + (image ? image->value : ""));
        }
    }
    return companions;
}

/// The step's environment. One that names no image builds on the container's own.
edf::Environment step_environment(const Request& request, const Container& container) {
    const Request first = decode_request(container.request);
    const edf::Environment& own = request.environment;
    const bool asks_other_mode =
        !own.writable.origin.file.empty() && own.writable.value != first.environment.writable.value;
    if (asks_other_mode || (request.remap_root && !first.remap_root)) {
        throw Error(fmt::format("a later step cannot change {} in the container named {}",
                                asks_other_mode ? "whether the root is writable" : "the user id",
                                quote(request.name)),
                    "give that option to the first step that uses the name");
    }
    if (request.pod && (!first.pod || companions_of(request) != companions_of(first))) {
        throw Error(fmt::format("the container named {} does not have this pod's containers",
                                quote(request.name)),
                    "use another name for another pod");
    }
    if (own.image) {
        if (first.environment.image && own.image->value != first.environment.image->value) {
            throw Error(fmt::format("the container named {} is running the image {}",
                                    quote(request.name), quote(container.image.name)),
                        "use another name for another image");
        }
        return own;
    }
    edf::Environment merged = first.environment;
    merged.workdir = own.workdir ? own.workdir : merged.workdir;
    merged.mounts.insert(merged.mounts.end(), own.mounts.begin(), own.mounts.end());
    for (const auto& [name, setting] : own.env) {
        merged.env[name] = setting;
    }
    return merged;
}

void admit_image(const parallax::Image& image, const parallax::Options& options) {
    const std::string& source = image.digest.empty() ? image.name : image.digest;
    const std::filesystem::path allowed = parallax::acquire(source, "", options).image.path;
    // By directory, as a repair gives the site's file another name.
    if (allowed.parent_path() != std::filesystem::path(image.path).parent_path()) {
        parallax::refuse_foreign_image(image.path.empty() ? image.name : image.path, options);
    }
}

/// The container may be older than the site's rule, or than a change of its keys.
void admit(const Container& container, const join::Step& step, const edf::Site& site) {
    const parallax::Options options = image_options(site, {});
    if (options.admission == parallax::Admission::any || container.image.name.empty()) {
        return;
    }
    admit_image(container.image, options);
    for (const parallax::Image& image : container.companion_images) {
        admit_image(image, options);
    }
    // Its SquashFS mounts are images too.
    resolve_environment(decode_request(container.request).environment, step, site,
                        container.image.config.env);
}

bool is_among(const edf::Mount& mount, const Mounts& mounts) {
    return std::any_of(mounts.begin(), mounts.end(), [&](const auto& other) {
        return std::tie(other.kind, other.source, other.target, other.flags) ==
               std::tie(mount.kind, mount.source, mount.target, mount.flags);
    });
}

Mounts missing_mounts(const Mounts& wanted, const Mounts& present) {
    Mounts missing;
    for (const edf::Mount& mount : wanted) {
        // A new mount hides the container's own below it, so those are mounted again.
        if (!is_among(mount, present) || is_under_mount(mount.target, missing)) {
            missing.push_back(mount);
        }
    }
    return missing;
}

void copy_mount_namespace() {
    if (unshare(CLONE_NEWNS) != 0) {
        throw SystemError("cannot make a mount namespace");
    }
}

/// A bind mount that is not attached anywhere yet, and so can be carried between namespaces.
Fd detached_mount(const Binding& binding) {
    Fd tree(static_cast<int>(syscall(SYS_open_tree, AT_FDCWD, binding.source.c_str(),
                                     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE)));
    mount_attr attributes{};
    attributes.attr_set = (binding.has_flag("ro") ? MOUNT_ATTR_RDONLY : 0) |
                          (binding.has_flag("nosuid") ? MOUNT_ATTR_NOSUID : 0) |
                          (binding.has_flag("nodev") ? MOUNT_ATTR_NODEV : 0) |
                          (binding.has_flag("noexec") ? MOUNT_ATTR_NOEXEC : 0);
    if (!tree || syscall(SYS_mount_setattr, tree.get(), "", AT_EMPTY_PATH | AT_RECURSIVE,
                         &attributes, sizeof attributes) != 0) {
        throw SystemError("cannot mount " + quote(binding.source));
    }
    return tree;
}

/// The same for what the container has mounted at `target`, flags included.
Fd detached_copy(int root, const std::string& target) {
    const Fd place = open_in_root(root, target, O_PATH);
    Fd tree(place ? static_cast<int>(
                        syscall(SYS_open_tree, place.get(), "",
                                OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH))
                  : -1);
    if (!tree) {
        throw SystemError("cannot keep the container's mount on " + quote(target));
    }
    return tree;
}

bool is_directory(const Fd& file) {
    struct stat status {};
    return fstat(file.get(), &status) == 0 && S_ISDIR(status.st_mode);
}

/// Leaves this process in a copy of the container's mount namespace that also has `mounts`.
void add_mounts(const Mounts& mounts, const Container& container, Filesystems& filesystems) {
    const Fd inner_users = open_namespace(container.anchor, "user");
    const Fd inner_mounts = open_namespace(container.anchor, "mnt");

    // The keeper's namespaces have the host's files, and the root in a form that is writable.
    join::enter_namespaces(container.keeper);
    copy_mount_namespace();
    const Fd layer = open_file(container.root, O_PATH);
    std::vector<Fd> trees;
    for (const edf::Mount& mount : mounts) {
        Fd& tree = trees.emplace_back();
        // The contents of its own tmpfs, or of a pod's volume, are only in the container.
        if (mount.kind != edf::Mount::Kind::tmpfs || !is_among(mount, container.mounts)) {
            tree = detached_mount(stage(mount, mounts, container.directory, filesystems));
            make_mount_point(layer.get(), mount.target, is_directory(tree));
        }
    }

    // Mounts first: under runc they belong to the user namespace above the anchor's.
    enter_namespace(inner_mounts.get());
    enter_namespace(inner_users.get());
    copy_mount_namespace();
    const Fd root = open_file("/", O_PATH);
    for (size_t index = 0; index < mounts.size(); ++index) {
        if (!trees[index]) {
            trees[index] = detached_copy(root.get(), mounts[index].target);
        }
    }
    for (size_t index = 0; index < mounts.size(); ++index) {
        const std::string& target = mounts[index].target;
        const Fd point = make_mount_point(root.get(), target, is_directory(trees[index]));
        if (syscall(SYS_move_mount, trees[index].get(), "", point.get(), "",
                    MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) != 0) {
            throw SystemError("cannot mount on " + quote(target));
        }
    }
}

}  // namespace

void visit_named_container(const Assignment& assignment) {
    const join::Step& step = assignment.step;
    const Request& request = assignment.request;
    const Container container =
        find_named_container(assignment, request.name, request.environment.image.has_value());
    admit(container, step, assignment.site);

    assignment.record("joins", request.name);
    assignment.record("image", container.image.name);
    assignment.record("digest", container.image.digest);
    assignment.report_phase("adding the step's mounts", assignment.site.timeouts.start);
    const edf::Environment resolved = resolve_environment(
        step_environment(request, container), step, assignment.site, container.image.config.env);
    Mounts added = missing_mounts(effective_mounts(resolved.mounts), container.mounts);
    Container view = container;
    view.mounts.insert(view.mounts.end(), added.begin(), added.end());
    const Mounts own = step_mounts(step, view.mounts);
    added.insert(added.end(), own.begin(), own.end());

    hooks::renew_step_variables(
        describe_for_hooks(resolved, assignment.site,
                           starting_variables(resolved, step.variables, container.image)),
        view.additions.set);

    Filesystems filesystems(assignment.site);
    filesystems.show_damage(true);
    if (!added.empty()) {
        add_mounts(added, container, filesystems);
        view.anchor = getpid();
    }
    assignment.report_ready(make_ticket(resolved, step, view), container, false);
    assignment.watch(container, filesystems.servers());
}

}  // namespace brolga::runtime

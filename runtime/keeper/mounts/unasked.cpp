#include "runtime/keeper/mounts/unasked.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/fd_path.hpp"
#include "base/text.hpp"
#include "edf/policy.hpp"
#include "runtime/common/account.hpp"
#include "runtime/common/image_options.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;
using Kind = edf::Mount::Kind;

namespace {

constexpr const char* second_place = "/.host";

std::string normalised(const std::string& path) {
    return path.starts_with('/') ? fs::path(path + "/.").lexically_normal().parent_path() : "";
}

bool same_directory(const std::string& one, const std::string& other) {
    std::error_code absent;
    return fs::equivalent(one, other, absent);
}

/// Directories alone do not count: an image has those wherever something was once mounted.
bool has_files(int root, const std::string& path) {
    const Fd found = open_in_root(root, path, O_PATH | O_DIRECTORY);
    if (!found) {
        // A file or a dead link on the way is in the way too.
        const fs::path parent = fs::path(path).parent_path();
        return errno != ENOENT || open_in_root(root, path, O_PATH | O_NOFOLLOW) ||
               (!open_in_root(root, parent, O_PATH) && has_files(root, parent));
    }
    std::error_code error;
    fs::recursive_directory_iterator entry(path_of(found), error);
    while (!error && entry != fs::end(entry) && !entry->is_symlink(error) &&
           entry->is_directory(error)) {
        entry.increment(error);
    }
    return error || entry != fs::end(entry);
}

class Chooser {
public:
    Chooser(const join::Step& step, const Mounts& asked, const edf::Site& site, int root)
        : step_(step),
          asked_(asked),
          present_(effective_mounts(asked)),
          site_(site),
          root_(root),
          home_(normalised(value_or(step.variables, "HOME"))) {
        home_ = home_.empty() ? own_account().home : home_;
    }

    Mounts choose() {
        for (const auto& [path, may_move] : candidates()) {
            if (!is_wanted(path) || path_on_host(path, chosen_) == path) {
                continue;
            }
            if (fits_in_place(path)) {
                add(Kind::bind, path, path);
            } else if (may_move && !path_inside(path, present_)) {
                add(Kind::bind, path, second_place + path);
            }
        }
        if (path_on_host(home_, chosen_)) {
            cover_personal_software();
        }
        return chosen_;
    }

private:
    /// Parents first, each with whether it is of use under another path.
    std::map<std::string, bool> candidates() const {
        const auto variable = [&](const std::string& name) {
            // --export may have dropped it, but not the copy that chooses the image stores.
            const std::string copy = value_or(step_.variables, store_variable_prefix + name);
            return normalised(value_or(step_.variables, name, copy));
        };
        std::map<std::string, bool> paths;
        // Only a step that works in the home gets it. Slurm sets TMPDIR to /tmp by itself.
        for (const char* name : {"SCRATCH", "TMPDIR", "SLURM_SUBMIT_DIR"}) {
            std::error_code absent;
            // Programs resolve links, and pass on what they find.
            for (const std::string& path :
                 {variable(name), fs::canonical(variable(name), absent).string()}) {
                if (!path.empty() && path != "/tmp" && !is_within(home_, path)) {
                    paths[path] = false;
                }
            }
        }
        // The step of a script that has changed its directory needs what the script had.
        if (step_.variables.contains(join::script_directory_variable)) {
            paths[variable("SLURM_SUBMIT_DIR")] = true;
        }
        // The shell's name for the directory, which may lead through a link.
        if (same_directory(variable("PWD"), step_.directory)) {
            paths.emplace(variable("PWD"), false);
        }
        paths[normalised(step_.directory)] = true;
        return paths;
    }

    bool is_wanted(const std::string& path) const {
        const auto holds_it = [&](const char* directory) { return is_within(path, directory); };
        const auto rules_it_out = [&](const edf::Mount& mount) {
            return mount.kind == Kind::umount
                       ? is_within(path, mount.target)
                       : mount.has_flag("ro") && same_directory(mount.source, path);
        };
        return !path.empty() && path != "/" && !holds_it("/dev") && !holds_it("/proc") &&
               !holds_it("/sys") && std::none_of(asked_.begin(), asked_.end(), rules_it_out) &&
               !refusal_to_mount(path, site_) && access((path + "/.").c_str(), X_OK) == 0;
    }

    bool fits_in_place(const std::string& path) const {
        // Brolga, Podman and the hooks put files in these, whether or not the image has any.
        for (const char* filled : {"/etc", "/run", "/usr/bin", "/usr/lib", "/var/spool"}) {
            if (is_within(filled, path)) {
                return false;
            }
        }
        const auto cannot_lie_in_it = [&](const edf::Mount& mount) {
            return is_within(mount.target, path) && !can_be_mount_point(mount);
        };
        return !is_under_mount(path, present_) &&
               std::none_of(present_.begin(), present_.end(), cannot_lie_in_it) &&
               (root_ < 0 || !has_files(root_, path));
    }

    /// Whether the host has, or would let us make, the mount's target.
    static bool can_be_mount_point(const edf::Mount& mount) {
        std::error_code absent;
        fs::path existing = mount.target;
        if (fs::exists(existing, absent)) {
            return fs::is_directory(existing, absent) ==
                   (mount.kind != Kind::bind || fs::is_directory(mount.source, absent));
        }
        while (!fs::exists(fs::symlink_status(existing, absent))) {
            existing = existing.parent_path();
        }
        return access((existing / ".").c_str(), W_OK) == 0;
    }

    /// The image's Python would import from ~/.local, and its shells would set up the host's
    /// programs.
    void cover_personal_software() {
        for (const char* name :
             {".local/bin", ".local/lib", ".bashrc", ".bash_profile", ".profile"}) {
            std::error_code absent;
            const fs::path link = home_ + "/" + name;
            const bool is_direct =
                fs::canonical(link, absent) == fs::canonical(home_, absent) / name;
            const std::string path = is_direct ? link : fs::canonical(link, absent);
            const auto is_needed = [&](const edf::Mount& mount) {
                return is_within(mount.target, path);
            };
            if (fs::exists(path, absent) && path_on_host(path, chosen_) &&
                !is_under_mount(path, present_) && !is_within(step_.directory, path) &&
                std::none_of(chosen_.begin(), chosen_.end(), is_needed)) {
                add(Kind::umount, "umount", path);
            }
        }
    }

    void add(Kind kind, const std::string& source, const std::string& target) {
        chosen_.push_back({kind, source, target, {unasked_flag}});
    }

    const join::Step& step_;
    const Mounts& asked_;
    const Mounts present_;
    const edf::Site& site_;
    int root_;
    std::string home_;
    Mounts chosen_;
};

}  // namespace

Mounts unasked_mounts(const join::Step& step, const Mounts& asked, const edf::Site& site,
                      int root) {
    return Chooser(step, asked, site, root).choose();
}

bool is_unasked(const edf::Mount& mount) {
    return mount.has_flag(unasked_flag);
}

std::optional<Error> refusal_to_mount(const std::string& directory, const edf::Site& site) {
    try {
        edf::enforce_mount_source(directory, {}, site);
        edf::enforce_mount_target(directory, {}, site);
    } catch (const Error& refusal) {
        return refusal;
    }
    return std::nullopt;
}

void make_temporary_directory(const join::Step& step) {
    if (const std::string path = value_or(step.variables, "TMPDIR");
        step.job != 0 && path.starts_with('/')) {
        mkdir(path.c_str(), S_IRWXU);
    }
}

}  // namespace brolga::runtime

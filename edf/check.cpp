#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <system_error>

#include "base/fd.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/advice.hpp"
#include "edf/edf.hpp"
#include "edf/policy.hpp"
#include "edf/setup.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

namespace fs = std::filesystem;
using Text = Setting<std::string>;
constexpr auto npos = std::string_view::npos;

class Inspection {
public:
    Inspection(const Environment& environment, const Site& site, Place place, bool image_may_come)
        : environment_(environment), site_(site), place_(place), image_may_come_(image_may_come) {}

    Findings run() {
        bool image_refused = false;
        if (!environment_.image) {
            if (place_ == Place::submission) {
                refuse_undefined(environment_, {}, errors_);
            }
        } else {
            errors_.attempt(environment_.image->origin, [&] { inspect_image(); });
            image_refused = !errors_.sorted().empty();
            if (place_ != Place::node) {
                enforce_locks(environment_, site_, errors_);
            }
        }
        // Without an image these have no effect, but they may be meant for an EDF's heirs.
        if (environment_.image || place_ == Place::here) {
            inspect_contents();
        }
        return {errors_.sorted(), warnings_.sorted(), image_refused};
    }

private:
    /// The text of a value, unless it has to wait for the job.
    std::optional<std::string> known(const std::string& value) const {
        return place_ == Place::node ? value : settled(value);
    }

    void inspect_contents() {
        for (const Mount& mount : environment_.mounts) {
            const auto source = known(mount.source);
            const bool skipped = mount.has_flag("nofail") && source && source->starts_with('/') &&
                                 access(source->c_str(), F_OK) != 0;
            if (const auto target = known(mount.target); target && !skipped) {
                shown_[*target] = &mount;
            }
        }
        for (const Mount& mount : environment_.mounts) {
            errors_.attempt(mount.origin, [&] { inspect_mount(mount); });
        }
        // A node needs the files only if it has to run the commands, and a job's later steps do
        // not.
        if (place_ == Place::here) {
            for (const Setup& setup : environment_.setup) {
                inspect_setup(setup, errors_);
            }
        }
        for (const Text& device : environment_.devices) {
            errors_.attempt(device.origin, [&] { inspect_device(device); });
        }
        if (environment_.workdir && place_ != Place::node) {
            errors_.attempt(environment_.workdir->origin, [&] { inspect_workdir(); });
        }
    }

    void inspect_image() {
        const auto image = known(environment_.image->value);
        if (!image) {
            return;
        }
        const auto path = image_path(*image);
        if (!path) {
            refuse_placeholder("image", *image);
        }
        enforce_image(*image, site_);
        verify_image(escape(*image));
        // After a prefix, the path may be followed by ":NAME", and may hold colons itself.
        size_t end = path ? path->size() : npos;
        while (end != npos && access(path->substr(0, end).c_str(), R_OK) != 0) {
            end = path == image ? npos : path->rfind(':', end - 1);
        }
        const int code = errno;
        const bool is_awaited = image_may_come_ && path == image && code == ENOENT;
        if (path && end == npos && !is_awaited) {
            refuse_placeholder("image", *path);
            throw Error(unusable("image", *path, code),
                        "check the path; \"brolga convert\" makes an image file");
        }
    }

    void inspect_mount(const Mount& mount) {
        if (const auto target = known(mount.target)) {
            enforce_mount_target(*target, mount.origin, site_);
        }
        if (mount.kind == Mount::Kind::tmpfs && place_ != Place::submission) {
            refuse_new_kernel_file(known(mount.target).value_or(""));
        }
        const auto source = known(mount.source);
        if (!source || mount.kind == Mount::Kind::tmpfs || mount.kind == Mount::Kind::umount) {
            return;
        }
        struct stat status {};
        const int code = stat(source->c_str(), &status) == 0 ? 0 : errno;
        if (code != 0 && !mount.has_flag("nofail")) {
            refuse_placeholder("mount source", *source);
        }
        enforce_mount_source(*source, mount.origin, site_);
        if (code == 0 && place_ != Place::submission) {
            refuse_new_kernel_file(known(mount.target).value_or(""));
            inspect_nesting(mount, S_ISDIR(status.st_mode) || mount.kind == Mount::Kind::squashfs);
        }
        if (code == 0 && mount.kind == Mount::Kind::squashfs) {
            require_squashfs(*source, status);
        } else if (code != 0 && !mount.has_flag("nofail")) {
            report_absent(mount.origin, unusable("mount source", *source, code),
                          "create it, remove the entry, or add the flag \"nofail\"");
        }
    }

    /// Where a path in the container lies on the host, if a mount above it settles that.
    std::optional<fs::path> behind(const fs::path& path) const {
        for (fs::path above = path; above.has_relative_path();) {
            above = above.parent_path();
            const auto outer = shown_.find(above);
            if (outer == shown_.end()) {
                continue;
            }
            const auto source = known(outer->second->source);
            if (!source || outer->second->kind != Mount::Kind::bind) {
                break;
            }
            // A link leads somewhere else in the container than it does here.
            std::error_code failure;
            fs::path real = fs::canonical(*source, failure);
            bool plain = !failure;
            for (const fs::path& part : path.lexically_relative(above)) {
                real /= part;
                plain = plain && part != ".." && !fs::is_symlink(real, failure);
            }
            return plain ? std::optional(real) : std::nullopt;
        }
        return std::nullopt;
    }

    /// The target of a mount within another is a file of the host's.
    void inspect_nesting(const Mount& mount, bool is_directory) const {
        const auto target = shown_.find(known(mount.target).value_or(""));
        const auto host = target != shown_.end() && target->second == &mount ? behind(target->first)
                                                                             : std::nullopt;
        if (!host) {
            return;
        }
        fs::path nearest = *host;
        struct stat status {};
        while (stat(nearest.c_str(), &status) != 0 && nearest.has_relative_path()) {
            nearest = nearest.parent_path();
        }
        if (nearest == *host && S_ISDIR(status.st_mode) != is_directory) {
            throw Error(
                fmt::format("a {} cannot be mounted on {}, which is the {} {}",
                            is_directory ? "directory" : "file", brief(target->first),
                            is_directory ? "file" : "directory", brief(host->string())),
                is_directory ? "choose another target" : "end the target with the file's own name");
        }
        // In its namespace the user may write to any directory of their own.
        if (nearest != *host && access(nearest.c_str(), W_OK) != 0 &&
            (errno == EROFS || status.st_uid != geteuid())) {
            throw Error(fmt::format("the mount target {} lies within another mount, and cannot be "
                                    "made in {}",
                                    brief(target->first), brief(nearest.string())),
                        "choose a target that exists there, or one outside the other mount");
        }
    }

    /// Nothing can be made in /dev, /proc or /sys, except within another mount.
    void refuse_new_kernel_file(const std::string& target) const {
        for (fs::path above = fs::path(target).parent_path(); above.has_relative_path();
             above = above.parent_path()) {
            const auto outer = shown_.find(above);
            if (outer != shown_.end() && outer->second->source != above) {
                return;
            }
        }
        refuse_new_device(target);
        for (const char* tree : {"/proc", "/sys"}) {
            if (is_within(target, tree) && access(target.c_str(), F_OK) != 0) {
                throw Error(
                    fmt::format("{} cannot be made, as the container's {} is the kernel's",
                                brief(target), tree),
                    fmt::format("choose a target that exists there, or one outside {}", tree));
            }
        }
    }

    static void refuse_new_device(const std::string& target) {
        if (is_within(target, "/dev") && !is_within(target, "/dev/shm") &&
            access(target.c_str(), F_OK) != 0) {
            throw Error(fmt::format("{} cannot be made, as the container's /dev is the host's",
                                    brief(target)),
                        "keep the device's own name, or choose a path outside /dev");
        }
    }

    static void require_squashfs(const std::string& path, const struct stat& status) {
        std::string magic(4, '\0');
        if (!S_ISREG(status.st_mode) ||
            read(open_file(path, O_RDONLY).get(), magic.data(), magic.size()) < 0 ||
            magic != "hsqs") {
            throw Error(fmt::format("the mount source {} is not a SquashFS file", brief(path)),
                        "remove the flag \"sqsh\", or make the file with mksquashfs");
        }
    }

    void inspect_device(const Text& setting) {
        const auto device = known(setting.value);
        // CDI names are Podman's to look up. A login node rarely has the compute nodes' devices.
        if (!device || !device->starts_with('/') || place_ == Place::submission) {
            return;
        }
        const std::vector<std::string> fields = split(*device, ':');
        const std::string& path = fields[0];
        struct stat status {};
        if (stat(path.c_str(), &status) != 0) {
            report_absent(setting.origin, unusable("device", path, errno),
                          "check the path, or remove it from \"devices\"");
        } else if (S_ISREG(status.st_mode) || !is_within(real_device(path), "/dev")) {
            throw Error(brief(path) + " is not a device", "files and directories go in \"mounts\"");
        } else if (fields.size() > 1) {
            refuse_new_device(fields[1]);
        }
    }

    static std::string real_device(const std::string& path) {
        std::array<char, PATH_MAX> real{};
        return realpath(path.c_str(), real.data()) != nullptr ? real.data() : path;
    }

    /// Whether it exists is for the container to say, but a placeholder shows from here.
    void inspect_workdir() const {
        const std::string path = display(environment_.workdir->value);
        const auto found = placeholder_in(path);
        const auto explains = [&](const Mount& mount) {
            return mount.target.find(*found) != npos && !placeholder_in(mount.source);
        };
        if (found && access(path.c_str(), F_OK) != 0 &&
            std::none_of(environment_.mounts.begin(), environment_.mounts.end(), explains)) {
            refuse_placeholder("workdir", path);
        }
    }

    static std::string unusable(std::string_view what, const std::string& path, int code) {
        return code == ENOENT
                   ? fmt::format("the {} {} does not exist on {}", what, brief(path), host_name())
                   : fmt::format("the {} {} cannot be reached on {}: {}", what, brief(path),
                                 host_name(), std::generic_category().message(code));
    }

    void report_absent(const Origin& origin, const std::string& message, const std::string& hint) {
        if (place_ == Place::node) {
            errors_.add(origin, message, hint);
        } else if (place_ == Place::here) {
            errors_.add(origin, message,
                        hint + "; if only compute nodes have it, check it there, with srun");
        } else if (!origin.from_site) {
            warnings_.add(origin, message, "the job will fail unless its nodes have it");
        }
    }

    const Environment& environment_;
    const Site& site_;
    Place place_;
    bool image_may_come_;
    /// The mount that wins at each target.
    std::map<std::string, const Mount*> shown_;
    Faults errors_;
    Faults warnings_;
};

}  // namespace

Findings inspect(const Environment& environment, const Site& site, Place place,
                 bool image_may_come) {
    Findings findings = Inspection(environment, site, place, image_may_come).run();
    if (place != Place::node) {
        const std::vector<Error> advice = advise(environment);
        findings.warnings.insert(findings.warnings.end(), advice.begin(), advice.end());
    }
    return findings;
}

void log_warnings(const std::vector<Error>& warnings) {
    for (const Error& warning : warnings) {
        const std::string label = paint("hint:", Colour::cyan, wants_colour(STDERR_FILENO));
        log::warn(warning.hint().empty()
                      ? warning.what()
                      : fmt::format("{}\n{} {}", warning.what(), label, warning.hint()));
    }
}

void check(const Environment& environment, const Site& site, Place place) {
    Findings findings = inspect(environment, site, place);
    log_warnings(findings.warnings);
    if (!findings.errors.empty()) {
        throw ErrorList(std::move(findings.errors));
    }
}

}  // namespace brolga::edf

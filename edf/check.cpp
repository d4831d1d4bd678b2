#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <system_error>

#include "base/fd.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/edf.hpp"
#include "edf/policy.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

using Text = Setting<std::string>;
constexpr auto npos = std::string_view::npos;

/// The first of <user>, {{user}}, {user}, [user] or /PATH/TO in `text`, as templates leave them.
std::optional<std::string> placeholder_in(std::string_view text) {
    const auto in_word = [](unsigned char letter) {
        return std::isalpha(letter) != 0 || letter == '_' || letter == '-' || letter == ' ';
    };
    constexpr std::array<std::pair<std::string_view, std::string_view>, 4> brackets{
        {{"<", ">"}, {"{{", "}}"}, {"{", "}"}, {"[", "]"}}};
    for (const auto& [open, close] : brackets) {
        for (size_t at = text.find(open); at != npos; at = text.find(open, at + 1)) {
            const std::string_view rest = text.substr(at + open.size());
            const size_t length =
                std::find_if_not(rest.begin(), rest.end(), in_word) - rest.begin();
            if (length > 1 && rest.substr(length).starts_with(close) &&
                !text.substr(0, at).ends_with('$')) {
                return std::string(text.substr(at, open.size() + length + close.size()));
            }
        }
    }
    if (strncasecmp(std::string(text).c_str(), "/path/to/", 9) == 0) {
        return std::string(text.substr(0, 8));
    }
    return std::nullopt;
}

std::optional<Error> placeholder_error(std::string_view what, std::string_view text) {
    const auto found = placeholder_in(text);
    if (!found) {
        return std::nullopt;
    }
    return Error(
        fmt::format("the {} {} still holds the placeholder {}", what, brief(text), brief(*found)),
        strcasestr(found->c_str(), "user") != nullptr ? "replace it with ${USER}"
                                                      : "replace it with your own value");
}

void refuse_placeholder(std::string_view what, std::string_view text) {
    if (const auto error = placeholder_error(what, text)) {
        throw Error(*error);
    }
}

/// Calls `visit` with each value in which the image's variables count, and its name in [env].
void each_open_value(const Environment& environment,
                     const std::function<void(const std::string&, const Text&)>& visit) {
    if (environment.workdir) {
        visit({}, *environment.workdir);
    }
    for (const auto& [name, setting] : environment.env) {
        visit(name, setting);
    }
}

/// The variables that a value needs and `image` lacks. One in a default that is not used is not
/// needed.
void collect_undefined(const Template& pieces, const Variables& image,
                       std::vector<std::string>& names) {
    for (const Piece& piece : pieces) {
        if (piece.form == Piece::Form::text || is_job_variable(piece.text) ||
            image.contains(piece.text)) {
            continue;
        }
        if (piece.has_fallback()) {
            collect_undefined(piece.fallback, image, names);
        } else {
            names.push_back(piece.text);
        }
    }
}

std::vector<std::string> undefined_in(const Text& setting, const Variables& image) {
    std::vector<std::string> names;
    collect_undefined(parse_template(setting.value), image, names);
    return names;
}

std::string undefined_hint(const std::string& name, const Environment& environment,
                           const std::string& own_name) {
    if (name != own_name && environment.env.contains(name)) {
        return "entries of [env] cannot use one another; write the value out";
    }
    return fmt::format("export it, or write ${{{}:-}} to let it be empty", name);
}

void refuse_undefined(const Environment& environment, const Variables& image, Faults& faults) {
    each_open_value(environment, [&](const std::string& own_name, const Text& setting) {
        for (const std::string& name : undefined_in(setting, image)) {
            faults.add(setting.origin,
                       fmt::format("the variable {} is not defined{}", name,
                                   environment.image ? " by this host or by the image" : ""),
                       undefined_hint(name, environment, own_name));
        }
    });
}

void advise_annotation(const std::string& key, const Text& setting, Faults& warnings) {
    if (const auto slip = annotation_slip(key)) {
        warnings.add(setting.origin, "unknown annotation " + brief(key),
                     "did you mean " + quote(slip->meant) + "?");
    } else if (const auto value = settled(setting.value);
               key.ends_with(".enabled") && value && value != "true" && value != "false" &&
               std::count(known_annotations().begin(), known_annotations().end(), key) > 0) {
        warnings.add(setting.origin, fmt::format("the switch {} is {}", brief(key), brief(*value)),
                     "write \"true\" or \"false\"");
    } else if (key.starts_with("com.sarus.") && key != "com.sarus.perfmon") {
        warnings.add(setting.origin, fmt::format("the annotation {} has no effect", brief(key)),
                     "an EDF cannot override the site's configuration");
    }
}

/// These are left to the node, where a typo would show only after the wait in the queue.
void advise_job_variables(const Text& setting, Faults& warnings) {
    static const std::vector<std::string> usual = split(
        "SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_CPUS_PER_TASK SLURM_GPUS_PER_TASK "
        "SLURM_JOB_ID SLURM_JOBID SLURM_JOB_UID SLURM_JOB_GID SLURM_JOB_NAME SLURM_JOB_NODELIST "
        "SLURM_JOB_NUM_NODES SLURM_LOCALID SLURM_NNODES SLURM_NODEID SLURM_NODELIST SLURM_NPROCS "
        "SLURM_NTASKS SLURM_PROCID SLURM_STEP_ID SLURM_STEPID SLURM_SUBMIT_DIR SLURMD_NODENAME",
        ' ');
    for (const Piece& variable : variables_in(parse_template(setting.value))) {
        const auto meant =
            is_job_variable(variable.text) ? closest(variable.text, usual, 1) : std::nullopt;
        if (meant && meant != variable.text) {
            warnings.add(setting.origin, "Slurm sets no variable " + variable.text,
                         fmt::format("did you mean ${{{}}}?", *meant));
        }
    }
}

class Inspection {
public:
    Inspection(const Environment& environment, const Site& site, Place place)
        : environment_(environment), site_(site), place_(place) {}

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
            errors_.attempt(mount.origin, [&] { inspect_mount(mount); });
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
        if (path && end == npos) {
            const int code = errno;
            refuse_placeholder("image", *path);
            throw Error(unusable("image", *path, code),
                        "check the path; \"brolga convert\" makes an image file");
        }
    }

    void inspect_mount(const Mount& mount) {
        if (const auto target = known(mount.target)) {
            enforce_mount_target(*target, mount.origin, site_);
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
            refuse_new_device(known(mount.target).value_or(""));
        }
        if (code == 0 && mount.kind == Mount::Kind::squashfs) {
            require_squashfs(*source, status);
        } else if (code != 0 && !mount.has_flag("nofail")) {
            report_absent(mount.origin, unusable("mount source", *source, code),
                          "create it, remove the entry, or add the flag \"nofail\"");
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
        } else if (place_ == Place::here && !origin.from_site) {
            errors_.add(origin, message,
                        hint + "; if only compute nodes have it, check it there, with srun");
        } else if (!origin.from_site) {
            warnings_.add(origin, message, "the job will fail unless its nodes have it");
        }
    }

    const Environment& environment_;
    const Site& site_;
    Place place_;
    Faults errors_;
    Faults warnings_;
};

}  // namespace

std::vector<Error> advise(const Environment& environment) {
    Faults warnings;
    // An EDF with no image is for its variables. One without any has probably lost its image.
    if (!environment.image && (environment.env.empty() || !environment.mounts.empty())) {
        warnings.add({}, "the environment has no image, so by itself it starts no container",
                     "set \"image\", unless this EDF is only a base for others");
    }
    each_open_value(environment, [&](const std::string&, const Text& setting) {
        advise_job_variables(setting, warnings);
    });
    for (const Mount& mount : environment.mounts) {
        advise_job_variables({to_string(mount), mount.origin}, warnings);
    }
    for (const auto& [key, setting] : environment.annotations) {
        advise_annotation(key, setting, warnings);
    }
    for (const auto& [name, setting] : environment.env) {
        if (const auto key = annotation_of_variable(name)) {
            advise_annotation(*key, setting, warnings);
        }
        // Brackets have too many uses in other values.
        const std::string value = display(setting.value);
        const auto error = placeholder_error("value", value);
        if (error && value.starts_with('/')) {
            warnings.add(setting.origin, error->what(), error->hint());
        }
    }
    return warnings.sorted();
}

std::vector<Error> placeholders(const Environment& environment) {
    Faults warnings;
    const auto look = [&](std::string_view what, const std::optional<Text>& setting) {
        if (setting) {
            warnings.attempt(setting->origin,
                             [&] { refuse_placeholder(what, display(setting->value)); });
        }
    };
    look("image", environment.image);
    look("workdir", environment.workdir);
    for (const Mount& mount : environment.mounts) {
        look("mount", Text{to_string(mount), mount.origin});
    }
    return warnings.sorted();
}

std::vector<Error> unconfirmed_variables(const Environment& environment) {
    Faults warnings;
    each_open_value(environment, [&](const std::string& own_name, const Text& setting) {
        for (const std::string& name : undefined_in(setting, {})) {
            warnings.add(setting.origin,
                         fmt::format("the variable {} is not defined here, so the job will fail "
                                     "unless the image defines it",
                                     name),
                         undefined_hint(name, environment, own_name));
        }
    });
    return warnings.sorted();
}

void check_image_variables(const Environment& environment, const Variables& image) {
    Faults faults;
    refuse_undefined(environment, image, faults);
    faults.raise();
}

Findings inspect(const Environment& environment, const Site& site, Place place) {
    Findings findings = Inspection(environment, site, place).run();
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

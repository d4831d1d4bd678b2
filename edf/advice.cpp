#include "edf/advice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>

#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/edf.hpp"
#include "edf/layer.hpp"
#include "edf/setup.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

using Text = Setting<std::string>;
constexpr auto npos = std::string_view::npos;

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
    // Only a hint: MPI_HOME is one slip from OMPI_HOME, and may well be the image's.
    for (const auto& defined : current_variables()) {
        if (name.size() > 3 && name != defined.first && closest(name, {defined.first}, 1)) {
            return fmt::format("did you mean ${{{}}}?", defined.first);
        }
    }
    return fmt::format("export it, or write ${{{}:-}} to let it be empty", name);
}

void advise_annotation(const std::string& key, const Text& setting, Faults& warnings) {
    if (const auto slip = annotation_slip(key)) {
        warnings.add(setting.origin, "unknown annotation " + brief(key),
                     "did you mean " + quote(slip->meant) + "?");
    } else if (const auto value = settled(setting.value);
               key.ends_with(".enabled") && value && value != "true" && value != "false" &&
               value != "auto" &&
               std::count(known_annotations().begin(), known_annotations().end(), key) > 0) {
        warnings.add(setting.origin, fmt::format("the switch {} is {}", brief(key), brief(*value)),
                     R"(write "true", "false" or "auto")");
    } else if (key.starts_with("com.brolga.") && value && value != "true" && value != "false" &&
               std::count(known_annotations().begin(), known_annotations().end(), key) > 0) {
        warnings.add(setting.origin, fmt::format("the switch {} is {}", brief(key), brief(*value)),
                     R"(write "true" or "false")");
    } else if (key.starts_with("com.sarus.") && key != "com.sarus.perfmon") {
        warnings.add(setting.origin, fmt::format("the annotation {} has no effect", brief(key)),
                     "an EDF cannot override the site's configuration");
    } else if (key.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == npos) {
        warnings.add(setting.origin, brief(key) + " is an annotation here, and sets no variable",
                     "move it below [env]");
    }
}

/// Entries of [env] that are legal, but will not do what they seem to.
void advise_variable(const std::string& name, const Text& setting, Faults& warnings) {
    const std::vector<std::string>& known = known_annotations();
    const auto key = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == npos
                         ? closest(name, edf_keys(), 1)
                         : std::nullopt;
    if (std::find(known.begin(), known.end(), name) != known.end()) {
        warnings.add(setting.origin, brief(name) + " is a variable here, and switches nothing",
                     "move it below [annotations]");
    } else if (key && key != name && key != "env") {
        warnings.add(setting.origin, brief(name) + " stands below [env], so it is a variable",
                     "did you mean " + quote(*key) + ", above the first [table]?");
    } else if (setting.value.starts_with("~/")) {
        warnings.add(setting.origin, "\"~\" is not expanded in [env]", "write ${HOME} instead");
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

}  // namespace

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

void refuse_placeholder(std::string_view what, std::string_view text) {
    if (const auto error = placeholder_error(what, text)) {
        throw Error(*error);
    }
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

std::vector<Error> advise(const Environment& environment) {
    Faults warnings;
    // An EDF with no image is for its variables. One without any has probably lost its image.
    if (!environment.image && (environment.env.empty() || !environment.mounts.empty())) {
        warnings.add({}, "the environment has no image, so by itself it starts no container",
                     "set \"image\", unless this EDF is only a base for others");
    }
    advise_setup(environment, warnings);
    each_open_value(environment, [&](const std::string&, const Text& setting) {
        advise_job_variables(setting, warnings);
    });
    for (const Mount& mount : environment.mounts) {
        advise_job_variables({to_string(mount), mount.origin}, warnings);
        if (mount.target.find(",/") != npos || mount.target.find(", /") != npos) {
            warnings.add(mount.origin, brief(display(mount.target)) + " is read as one path",
                         "give each mount an entry of its own in the list");
        }
    }
    for (const auto& [key, setting] : environment.annotations) {
        advise_annotation(key, setting, warnings);
    }
    for (const auto& [name, setting] : environment.env) {
        if (const auto key = annotation_of_variable(name)) {
            advise_annotation(*key, setting, warnings);
        }
        advise_variable(name, setting, warnings);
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

}  // namespace brolga::edf

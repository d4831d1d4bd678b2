#include "runtime/keeper/container/start_directory.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "runtime/keeper/mounts/unasked.hpp"
#include "runtime/relay/slurm_paths.hpp"

namespace brolga::runtime {

namespace {

bool was_given_chdir(const join::Step& step) {
    std::error_code absent;
    const std::string typed_in = value_or(step.variables, join::directory_variable);
    return std::filesystem::exists(typed_in, absent) &&
           !std::filesystem::equivalent(typed_in, step.directory, absent);
}

/// Of several components' directories, the one that Slurm has entered on the host.
std::string script_directory(const join::Step& step, const Mounts& mounts) {
    std::string chosen = value_or(step.variables, join::script_directory_variable);
    if (chosen.find("\n/") == std::string::npos) {
        return chosen;
    }
    for (const std::string& directory : split(chosen, '\n')) {
        const auto on_host = path_on_host(directory, mounts);
        std::error_code absent;
        if (!on_host) {
            chosen = directory;
        } else if (std::filesystem::equivalent(*on_host, step.directory, absent)) {
            return directory;
        }
    }
    return chosen;
}

/// Where a mount of the user's shows the host's `path`, or else where an unasked one does.
std::optional<std::string> mounted_at(const std::string& path, const Mounts& mounts) {
    Mounts asked = mounts;
    std::erase_if(asked, is_unasked);
    const auto found = path_inside(path, asked);
    return found ? found : path_inside(path, mounts);
}

/// The words of the step's command, or of its batch script, that could be relative paths. Those
/// that look it come first.
std::vector<std::string> relative_words(const join::Step& step) {
    constexpr size_t most_words = 1000;
    std::vector<std::string> lines = step.arguments;
    if (step.step == join::batch_step) {
        lines = split(read_file(step.command, script_limit), '\n');
    }
    const auto is_separator = [](char letter) {
        return std::string_view("\t\n\"'`;&|<>()=").find(letter) != std::string_view::npos;
    };
    std::vector<std::string> words;
    for (std::string& line : lines) {
        std::replace_if(line.begin(), line.end(), is_separator, ' ');
        for (const std::string& word : split(trim(line).starts_with('#') ? "" : line, ' ')) {
            if (!word.starts_with('/') && !word.starts_with('-') &&
                word.find_first_not_of("./") != std::string::npos && words.size() < most_words &&
                std::find(words.begin(), words.end(), word) == words.end()) {
                words.push_back(word);
            }
        }
    }
    std::stable_partition(words.begin(), words.end(), [](const std::string& word) {
        return word.find_first_of("./") != std::string::npos;
    });
    return words;
}

bool names_a_file_in(int root, const std::string& directory, const std::string& word) {
    // "python -m tools.train" names tools/train.py.
    return open_in_root(root, directory + "/" + word, O_PATH) ||
           open_in_root(root, directory + "/" + joined(split(word, '.'), "/") + ".py", O_PATH);
}

}  // namespace

std::string choose_directory(const edf::Environment& resolved, const join::Step& step,
                             const Container& container) {
    const Fd root = open_root_of(container.anchor);
    std::string scripts = script_directory(step, container.mounts);
    if (!scripts.empty()) {
        if (open_in_root(root.get(), scripts, O_PATH | O_DIRECTORY)) {
            return scripts;
        }
        log::warn(fmt::format("the script's directory {} is not in this step's container",
                              quote(scripts)));
    }
    const auto mounted = mounted_at(step.directory, container.mounts);
    const bool has_chdir = step.job != 0 && was_given_chdir(step);
    if (const auto& workdir = resolved.workdir) {
        if (!open_in_root(root.get(), workdir->value, O_PATH | O_DIRECTORY)) {
            throw SystemError(fmt::format("{}: cannot use {} as the working directory",
                                          workdir->origin.to_string(), quote(workdir->value)),
                              errno, "name a directory that is in the image, or mount it");
        }
        if (has_chdir && mounted.value_or(step.directory) != workdir->value) {
            log::warn(
                fmt::format("{}: the working directory {} beats --chdir; use --container-workdir",
                            workdir->origin.to_string(), quote(workdir->value)));
        }
        return workdir->value;
    }
    if (has_chdir) {
        if (mounted) {
            return *mounted;
        }
        if (open_in_root(root.get(), step.directory, O_PATH | O_DIRECTORY)) {
            return step.directory;
        }
        log::warn(fmt::format("--chdir names {}, which is not mounted in the container",
                              quote(step.directory)));
    }
    const std::string& images = container.image.config.workdir;
    if (!images.starts_with('/') || images == "/") {
        return mounted.value_or("/");
    }
    // "python train.py" must find the user's file, and "./serve" the image's.
    for (const std::string& word : mounted ? relative_words(step) : std::vector<std::string>()) {
        const bool is_images = names_a_file_in(root.get(), images, word);
        if (is_images != names_a_file_in(root.get(), *mounted, word)) {
            return is_images ? images : *mounted;
        }
    }
    return images;
}

}  // namespace brolga::runtime

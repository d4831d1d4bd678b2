#include "parallax/image_file/foreign_config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/image_file/shell_text.hpp"

namespace brolga::parallax {

namespace {

/// Trimmed, without blank lines and comments.
std::vector<std::string> statements(const std::optional<std::string>& script) {
    std::vector<std::string> lines;
    for (const std::string& line : split(script.value_or(""), '\n')) {
        if (!trim(line).empty() && !trim(line).starts_with('#')) {
            lines.emplace_back(trim(line));
        }
    }
    return lines;
}

/// The part of `text` between a prefix and a suffix, if it has both.
std::optional<std::string_view> between(std::string_view text, std::string_view prefix,
                                        std::string_view suffix) {
    if (text.size() < prefix.size() + suffix.size() || !text.starts_with(prefix) ||
        !text.ends_with(suffix)) {
        return std::nullopt;
    }
    return text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
}

/// NAME=VALUE lines. Enroot writes values bare, and distributions put them in quotes.
Variables read_environment(const std::string& text) {
    Variables variables;
    for (const std::string& line : split(text, '\n')) {
        const size_t equals = line.find('=');
        std::string_view name = trim(std::string_view(line).substr(0, equals));
        name = between(name, "export ", "").value_or(name);
        if (equals == std::string::npos || name.empty() || name.starts_with('#') ||
            name.find_first_of(" \t") != std::string_view::npos ||
            line.find('\0') != std::string::npos) {
            continue;
        }
        const std::string_view value = std::string_view(line).substr(equals + 1);
        variables[std::string(name)] =
            between(value, "\"", "\"").value_or(between(value, "'", "'").value_or(value));
    }
    return variables;
}

/// Recovers the working directory, entrypoint and command from the /etc/rc that `enroot import`
/// generates. False if someone has changed the script, so that only running it will do.
bool read_enroot_rc(const std::vector<std::string>& lines, ImageConfig& config) {
    constexpr std::array<std::string_view, 5> fixed_lines{
        "if [ -s /etc/rc.local ]; then", ". /etc/rc.local", "if [ $# -gt 0 ]; then", "else", "fi"};
    std::optional<std::vector<std::string>> entrypoint, with_command;
    for (const std::string& line : lines) {
        if (const auto directory = between(line, "cd \"", "\" && unset OLDPWD || exit 1")) {
            config.workdir = *directory == "/" ? "" : *directory;
        } else if (const auto words = between(line, "exec ", "\"$@\"")) {
            entrypoint = literal_words(*words);
        } else if (line.starts_with("exec ")) {
            with_command = literal_words(std::string_view(line).substr(5));
        } else if (!between(line, "mkdir -p \"", "\" 2> /dev/null") &&
                   std::find(fixed_lines.begin(), fixed_lines.end(), line) == fixed_lines.end()) {
            return false;
        }
    }
    if (!entrypoint || !with_command) {
        return false;
    }
    const auto [unmatched, command] = std::mismatch(entrypoint->begin(), entrypoint->end(),
                                                    with_command->begin(), with_command->end());
    config.entrypoint = *entrypoint;
    config.command.assign(command, with_command->end());
    return unmatched == entrypoint->end();
}

ImageConfig enroot_config(SquashfsReader& image) {
    ImageConfig config{.env = read_environment(image.read_file("/etc/environment").value_or(""))};
    const std::vector<std::string> rc = statements(image.read_file("/etc/rc"));
    if (!rc.empty() &&
        (!read_enroot_rc(rc, config) || !statements(image.read_file("/etc/rc.local")).empty())) {
        config.entrypoint = {"/bin/sh", "/etc/rc"};
        config.command.clear();
    }
    return config;
}

/// Apptainer puts these in every image. They serve its own --app, --nv and prompt.
bool is_apptainer_boilerplate(std::string_view name) {
    return name == "94-appsbase.sh" || name == "95-apps.sh" || name == "99-base.sh" ||
           name == "99-runtimevars.sh";
}

ImageConfig apptainer_config(SquashfsReader& image, const std::vector<std::string>& scripts,
                             const std::string& oci_config) {
    ImageConfig config;
    if (!oci_config.empty()) {
        config = parse_image_config("{\"config\":" + oci_config + "}");
    }
    // A definition file's %runscript replaces the generated one, and with it the entrypoint.
    const std::string runscript = "/.singularity.d/runscript";
    if (const auto text = image.read_file(runscript);
        text && (oci_config.empty() || text->find("\nOCI_ENTRYPOINT=") == std::string::npos)) {
        config.entrypoint.clear();
        config.command = {runscript};
    }

    // Plain assignments are read here, so that they need no shell and an EDF can override them.
    // From the first script that does more, the image's own shell takes over.
    config.env.try_emplace("PATH", system_path);
    std::vector<std::string> to_source;
    for (const std::string& name : scripts) {
        if (!name.ends_with(".sh") || is_apptainer_boilerplate(name)) {
            continue;
        }
        const std::string path = "/.singularity.d/env/" + name;
        const std::optional<std::string> text = image.read_file(path);
        if (text && statements(text).empty()) {
            continue;
        }
        auto after = text && to_source.empty() ? apply_exports(*text, config.env) : std::nullopt;
        if (after) {
            config.env = std::move(*after);
        } else if (oci_config.empty() || name != "10-docker2singularity.sh") {
            // That one only repeats the OCI variables, and misquotes the odd ones.
            to_source.push_back(path);
        }
    }
    if (!to_source.empty()) {
        // The scripts are arguments, up to "--". In a function, one cannot disturb the others.
        config.launcher = {"/bin/sh", "-c",
                           "brolga_source() { . \"$1\"; }; while [ \"$1\" != -- ]; do "
                           "brolga_source \"$1\"; shift; done; shift; exec \"$@\"",
                           "sh"};
        config.launcher.insert(config.launcher.end(), to_source.begin(), to_source.end());
        config.launcher.emplace_back("--");
    }
    return config;
}

}  // namespace

ImageConfig read_config(SquashfsReader& image, const std::string& sif_oci_config) {
    const std::optional<std::string> embedded = image.read_file(embedded_config_path);
    if (embedded) {
        return parse_image_config(*embedded);
    }
    const std::vector<std::string> scripts = image.list("/.singularity.d/env");
    return scripts.empty() ? enroot_config(image)
                           : apptainer_config(image, scripts, sif_oci_config);
}

}  // namespace brolga::parallax

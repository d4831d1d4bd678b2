#include "runtime/relay/slurm_paths.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "join/protocol.hpp"
#include "runtime/relay/sbcast.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

enum class Use {
    directory,
    /// Opened by the job's nodes, from the job's directory.
    output,
    input,
    /// Read by the command itself.
    file,
    /// The same, where the value may be a name and no path.
    file_or_nodes,
    file_or_edf,
    /// Used later, or on other nodes, if it is a path.
    later,
};

struct PathOption {
    const char* name;
    Use use;
    char letter = 0;
};

constexpr std::array path_options{
    PathOption{"chdir", Use::directory, 'D'},
    PathOption{"output", Use::output, 'o'},
    PathOption{"error", Use::output, 'e'},
    PathOption{"input", Use::input, 'i'},
    PathOption{"nodefile", Use::file, 'F'},
    PathOption{"bbf", Use::file},
    PathOption{"export-file", Use::file},
    PathOption{"nodelist", Use::file_or_nodes, 'w'},
    PathOption{"exclude", Use::file_or_nodes, 'x'},
    PathOption{"environment", Use::file_or_edf},
    PathOption{"edf", Use::file_or_edf},
    PathOption{"prolog", Use::later},
    PathOption{"epilog", Use::later},
    PathOption{"task-epilog", Use::later},
    PathOption{"bcast", Use::later},
    PathOption{"container", Use::later},
    PathOption{"container-image", Use::later},
    PathOption{"container-save", Use::later},
};

struct PathVariable {
    std::string_view command;
    const char* name;
    const char* option;
};

constexpr std::array path_variables{
    PathVariable{"sbatch", "SBATCH_OUTPUT", "output"},
    PathVariable{"sbatch", "SBATCH_ERROR", "error"},
    PathVariable{"sbatch", "SBATCH_INPUT", "input"},
    PathVariable{"sbatch", "SBATCH_CONTAINER", "container"},
    PathVariable{"sbatch", "SLURM_HOSTFILE", "nodefile"},
    PathVariable{"salloc", "SLURM_HOSTFILE", "nodefile"},
    PathVariable{"srun", "SLURM_HOSTFILE", "nodefile"},
    PathVariable{"srun", "SLURM_STDOUTMODE", "output"},
    PathVariable{"srun", "SLURM_STDERRMODE", "error"},
    PathVariable{"srun", "SLURM_STDINMODE", "input"},
    PathVariable{"srun", "SLURM_REMOTE_CWD", "chdir"},
    PathVariable{"srun", "SLURM_WORKING_DIR", "chdir"},
    PathVariable{"srun", "SLURM_PROLOG", "prolog"},
    PathVariable{"srun", "SLURM_EPILOG", "epilog"},
    PathVariable{"srun", "SLURM_TASK_EPILOG", "task-epilog"},
    PathVariable{"srun", "SLURM_BCAST", "bcast"},
    PathVariable{"srun", "SRUN_CONTAINER", "container"},
};

bool is_plainly_path(const std::string& value) {
    return value.starts_with('/') || value.starts_with('.');
}

bool names_edf_file(const std::string& value) {
    return is_plainly_path(value) ||
           fnmatch("*.@(toml|yaml|yml)", value.c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/// The descriptor that a script's name stands for, as after "sbatch <(...)".
std::optional<int> descriptor_of(const std::string& script) {
    const fs::path path = script;
    if (path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd") {
        return parse_number<int>(path.filename().string());
    }
    return script.empty() || script == "/dev/stdin" ? std::optional(STDIN_FILENO) : std::nullopt;
}

/// Slurm's words for no file, for every task and for one task.
bool names_no_file(const std::string& value) {
    return fnmatch("@(none|all|+([0-9]))", value.c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/// The nodes open a file that is named after a task or a node. srun opens any other itself.
bool is_opened_by_nodes(const std::string& pattern) {
    return fnmatch("*%*([0-9])[tnN]*", pattern.c_str(), FNM_EXTMATCH) == 0;
}

/// An option's value, from whichever source.
struct Setting {
    std::string name;
    std::string value;
    std::function<void(const std::string&)> replace;
};

class Translator {
public:
    Translator(Command& command, const Translation& translation)
        : command_(command),
          given_(translation),
          caller_(translation.caller),
          program_(fs::path(command.argv.at(0)).filename()),
          edf_option_(value_or(translation.job, join::option_name_variable, "environment")) {}

    std::string translate() {
        std::vector<Component> components(1);
        if (needs_options()) {
            options_ = given_.options(command_);
            components = parse_slurm_arguments(command_.argv, options_, program_ == "srun")
                             .value_or(std::vector<Component>());
        }
        std::set<std::string> directories;
        for (const Component& component : components) {
            std::vector<Setting> settings;
            if (program_ == "sbatch" && &component == &components.front()) {
                add_directives(read_script(components), settings);
            }
            if (&component == &components.front()) {
                add_variables(settings);
            }
            add_arguments(component, settings);
            const std::string directory = translate_settings(settings);
            if (program_ == "salloc" && &component == &components.back()) {
                return translate_allocated(components, directory);
            }
            directories.insert(directory);
            translate_command(component);
        }
        command_.argv.insert(command_.argv.begin() + 1, overrides_.begin(), overrides_.end());
        return joined({directories.begin(), directories.end()}, "\n");
    }

private:
    /// Most steps name no file, and should not wait for the table.
    bool needs_options() const {
        SlurmOptions sought{{.name = "multi-prog"}, {.name = edf_option_}};
        for (const PathOption& option : path_options) {
            // srun has no such option, and its --export would pass for an abbreviation.
            if (std::string_view(option.name) != "export-file") {
                sought.push_back({.name = option.name, .key = option.letter});
            }
        }
        return program_ != "srun" || command_.env.contains("SLURM_BCAST") ||
               may_have_option(command_.argv, sought);
    }

    /// Also translates its name.
    std::string read_script(const std::vector<Component>& components) {
        for (const Component& component : components) {
            for (const char* scriptless : {"wrap", "help", "usage", "version"}) {
                if (component.has(scriptless)) {
                    return "";
                }
            }
        }
        const size_t at = components.back().command;
        if (const auto fd = descriptor_of(at != 0 ? command_.argv[at] : "")) {
            return given_.read_descriptor(*fd);
        }
        command_.argv[at] = located(command_.argv[at]);
        const fs::path script = fs::path(command_.directory) / command_.argv[at];
        std::error_code absent;
        const bool is_readable =
            fs::is_regular_file(script, absent) && access(script.c_str(), R_OK) == 0;
        return is_readable ? read_file(script, script_limit) : "";
    }

    /// The script stays as it is, since it may be submitted again. The command line overrides it.
    void add_directives(const std::string& script, std::vector<Setting>& settings) {
        const Directives directives = read_directives(script);
        const auto parsed = parse_slurm_arguments(directives.argv, options_, false);
        for (const GivenOption& option : parsed ? parsed->front().options : Component().options) {
            // The others are each component's own, and the command line's would be for all.
            const auto use = use_of(option.name);
            const bool is_scripts =
                use == Use::directory || use == Use::output || use == Use::input;
            if (option.word != 0 && (is_scripts || !directives.is_heterogeneous)) {
                settings.push_back({option.name, directives.argv[option.word].substr(option.offset),
                                    [this, name = option.name](const std::string& value) {
                                        overrides_.push_back(fmt::format("--{}={}", name, value));
                                    }});
            }
        }
    }

    void add_variables(std::vector<Setting>& settings) {
        for (const PathVariable& variable : path_variables) {
            const std::string value = value_or(command_.env, variable.name);
            if (variable.command != program_ || value.empty()) {
                continue;
            }
            Setting& setting = settings.emplace_back(Setting{variable.option, value});
            if (value != value_or(given_.job, variable.name)) {
                setting.replace = [this, name = variable.name](const std::string& path) {
                    command_.env[name] = path;
                };
            }
        }
    }

    void add_arguments(const Component& component, std::vector<Setting>& settings) {
        for (const GivenOption& option : component.options) {
            if (option.word != 0) {
                std::string* word = &command_.argv[option.word];
                settings.push_back({option.name, word->substr(option.offset),
                                    [word, offset = option.offset](const std::string& value) {
                                        word->replace(offset, std::string::npos, value);
                                    }});
            }
        }
    }

    /// Of two settings of one option, the later counts. Gives the directory in the container.
    std::string translate_settings(const std::vector<Setting>& settings) const {
        std::map<std::string, const Setting*> last;
        for (const Setting& setting : settings) {
            last[setting.name] = &setting;
        }
        std::erase_if(last, [](const auto& entry) {
            return !entry.second->replace || entry.second->value.empty();
        });
        std::string directory = caller_.directory;
        std::string host_directory = command_.directory;
        if (const auto chdir = last.extract("chdir")) {
            const Setting& setting = *chdir.mapped();
            directory = caller_.absolute(setting.value);
            // srun's tasks are told their directory in the container by other means.
            host_directory = program_ == "srun"
                                 ? caller_.on_host(setting.value).value_or(command_.directory)
                                 : for_nodes(setting, directory);
            setting.replace(host_directory);
        }
        for (const auto& [name, setting] : last) {
            const std::string value = translated(*setting, directory, host_directory);
            if (value != setting->value) {
                setting->replace(value);
            }
        }
        return directory;
    }

    std::optional<Use> use_of(const std::string& name) const {
        for (const PathOption& option : path_options) {
            if (option.name == (name == edf_option_ ? "environment" : name)) {
                return option.use;
            }
        }
        return std::nullopt;
    }

    std::string translated(const Setting& setting, const std::string& directory,
                           const std::string& host_directory) const {
        const std::string& value = setting.value;
        const auto use = use_of(setting.name);
        if (use == Use::output || use == Use::input) {
            if (value == "none" || (program_ == "srun" && names_no_file(value))) {
                return value;
            }
            const std::string as_typed = (fs::path(host_directory) / value).lexically_normal();
            const std::string path = for_nodes(setting, fs::path(directory) / value);
            return path == as_typed ? value : path;
        }
        if (use == Use::later && is_plainly_path(value)) {
            const auto path = caller_.on_host(value);
            // A step is given the program that it was sent, wherever that lies.
            if (!path && setting.name != "bcast") {
                refuse_unmounted(caller_,
                                 setting.name == "container-save" ? directory_of(value) : value,
                                 described(setting));
            }
            return path ? *path + (value.ends_with('/') ? "/" : "") : value;
        }
        const bool is_file = use == Use::file ||
                             (use == Use::file_or_edf && names_edf_file(value)) ||
                             (use == Use::file_or_nodes && value.find('/') != std::string::npos);
        return is_file ? readable(value) : value;
    }

    std::string described(const Setting& setting) const {
        return fmt::format("{} --{}={}", program_, setting.name, setting.value);
    }

    /// The host's name for `path`. One that means nothing to the caller is the host's already.
    std::string for_nodes(const Setting& setting, const std::string& path) const {
        if (auto mounted = caller_.on_host(path)) {
            return std::move(*mounted);
        }
        // A file that is yet to be made belongs where its directory does.
        std::error_code absent;
        const bool is_new = use_of(setting.name) == Use::output && !caller_.resolve(path);
        const std::string existing = is_new ? directory_of(path) : path;
        const auto real = caller_.resolve(existing);
        if (real && program_ == "srun" && !is_opened_by_nodes(path)) {
            const std::string own = caller_.root + (*real == "/" ? "" : *real) +
                                    (existing == "/" ? path : path.substr(existing.size()));
            // The host would follow a link that leads to a device, or to nothing, from its own
            // root.
            if (!fs::is_symlink(own, absent)) {
                return own;
            }
        }
        refuse_unmounted(caller_, existing, described(setting));
        return fs::path(path).lexically_normal();
    }

    /// A path stays as it was typed if it means the same on the host, or nothing to the caller.
    std::string readable(const std::string& path) const {
        const auto found = caller_.readable_on_host(path);
        std::error_code absent;
        return found && !fs::equivalent(*found, fs::path(command_.directory) / path, absent)
                   ? *found
                   : path;
    }

    /// The same for a script or a program, which is also sought on the caller's PATH.
    std::string located(const std::string& name) const {
        const auto file = caller_.find(name);
        return file ? readable(*file) : name;
    }

    /// salloc runs its command on the host, where only srun does what it would in the container.
    std::string translate_allocated(const std::vector<Component>& components,
                                    const std::string& directory) {
        std::vector<std::string>& argv = command_.argv;
        const size_t at = components.back().command;
        if (at != 0 && fs::path(argv[at]).filename() == "srun") {
            Caller caller = caller_;
            caller.directory = directory;
            Command srun{.argv = {argv.begin() + static_cast<ptrdiff_t>(at), argv.end()},
                         .env = command_.env,
                         .directory = caller_.on_host(directory).value_or(command_.directory)};
            srun.argv[0] = fs::path(argv[0]).replace_filename("srun");
            std::string directories =
                translate_paths(srun, {caller, given_.job, given_.options, given_.read_descriptor});
            argv.resize(at);
            argv.insert(argv.end(), srun.argv.begin(), srun.argv.end());
            command_.env = std::move(srun.env);
            return directories;
        }
        const auto allows_it = [&](const GivenOption& option) {
            return use_of(option.name) == Use::file_or_edf
                       ? argv[option.word].substr(option.offset) == join::host_request
                       : option.name == "no-shell" || option.name == "help" ||
                             option.name == "usage" || option.name == "version";
        };
        if (std::none_of(components.begin(), components.end(), [&](const Component& each) {
                return std::any_of(each.options.begin(), each.options.end(), allows_it);
            })) {
            throw Error(
                fmt::format("salloc would run {} on the host, outside this container",
                            at != 0 ? quote(argv[at]) : "its shell"),
                fmt::format(
                    "use \"salloc srun COMMAND\" or sbatch, or ask for the host with --{}=none",
                    edf_option_));
        }
        if (at != 0 && is_plainly_path(argv[at])) {
            argv[at] = caller_.on_host(argv[at]).value_or(argv[at]);
        }
        return directory;
    }

    /// srun reads a file of commands, or a program to broadcast.
    void translate_command(const Component& component) {
        if (component.command == 0 || program_ != "srun") {
            return;
        }
        std::string& name = command_.argv[component.command];
        if (component.has("multi-prog")) {
            name = readable(name);
        } else if (component.has("bcast") || command_.env.contains("SLURM_BCAST")) {
            name = located(name);
        }
    }

    Command& command_;
    const Translation& given_;
    const Caller& caller_;
    const std::string program_;
    const std::string edf_option_;
    SlurmOptions options_;
    /// Options to put before the caller's own.
    std::vector<std::string> overrides_;
};

/// scontrol takes paths as words of their own, and as the values of "update".
void translate_scontrol(std::vector<std::string>& argv, const Caller& caller) {
    for (auto word = argv.begin() + 1; word != argv.end(); ++word) {
        const bool is_setting = fnmatch("@(stdin|stdout|stderr|workdir)=*", word->c_str(),
                                        FNM_EXTMATCH | FNM_CASEFOLD) == 0;
        const size_t start = is_setting ? word->find('=') + 1 : 0;
        if (const std::string path = word->substr(start); path.starts_with('/')) {
            if (is_setting && !caller.on_host(path)) {
                const bool is_made =
                    fnmatch("std@(out|err)=*", word->c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
                refuse_unmounted(caller, is_made ? directory_of(path) : path, "scontrol " + *word);
            }
            const auto file = is_setting ? std::nullopt : caller.readable_on_host(path);
            word->replace(start, path.size(), file ? *file : caller.on_host(path).value_or(path));
        }
    }
}

}  // namespace

bool starts_tasks(const Command& command) {
    const fs::path program = fs::path(command.argv.at(0)).filename();
    return program == "srun" || program == "sbatch" || program == "salloc";
}

std::string translate_paths(Command& command, const Translation& translation) {
    if (starts_tasks(command)) {
        return Translator(command, translation).translate();
    }
    if (fs::path(command.argv[0]).filename() == "scontrol") {
        translate_scontrol(command.argv, translation.caller);
    } else if (fs::path(command.argv[0]).filename() == "sbcast") {
        translate_sbcast(command, translation.caller);
    }
    return translation.caller.directory;
}

}  // namespace brolga::runtime

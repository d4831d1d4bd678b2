#include "edf/setup.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.hpp"
#include "edf/layer.hpp"
#include "edf/limits.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

namespace fs = std::filesystem;

bool stays_below(const fs::path& name) {
    return name.is_relative() && name.has_filename() && name == name.lexically_normal() &&
           *name.begin() != "..";
}

/// A base in another directory must get its own files, so a relative path starts from its EDF.
fs::path directory_of(const Origin& origin, const Context& context) {
    return (fs::path(context.directory) / origin.file).parent_path();
}

Setup::File locate(const Setup::File& typed, const Context& context) {
    const auto path =
        settled(substitute(with_home(typed.source, context), context.variables, Scope::host));
    if (!path || path->empty()) {
        throw Error(path ? "an entry of files is empty"
                         : fmt::format("the file {} needs a variable that only the job will have",
                                       brief(typed.source)),
                    "the files of [setup] are read when the job is submitted");
    }
    const fs::path source = tidy_path((directory_of(typed.origin, context) / *path).string());
    // As for rsync, "/./" marks where the part that is kept begins.
    const size_t mark = path->rfind("/./");
    const std::string kept = mark == std::string::npos ? *path : "./" + path->substr(mark + 3);
    const fs::path name = fs::path(kept + "/.").lexically_normal() == "." ? "." : tidy_path(kept);
    return {source,
            stays_below(name) ? name
                              : fs::path(tidy_path(source.lexically_normal().string())).filename(),
            typed.origin};
}

}  // namespace

Setup read_setup(const Node& table, Faults& faults) {
    if (table.kind != Node::Kind::table) {
        throw Error("setup must be a table",
                    "write [setup] on a line of its own, and below it: run = [\"COMMAND\"]");
    }
    Setup setup{.origin = table.origin};
    for (const Node& node : table.children) {
        faults.attempt(node.origin, [&] {
            if (node.key == "run") {
                setup.commands = node.as_list();
            } else if (node.key == "files") {
                for (const auto& entry : node.as_list()) {
                    setup.files.push_back({.source = entry.value, .origin = entry.origin});
                }
            } else if (std::count(edf_keys().begin(), edf_keys().end(), node.key) > 0) {
                throw Error(
                    fmt::format("\"{}\" stands below [setup], which makes it part of that table",
                                node.key),
                    "move it above the first [table]");
            } else {
                throw Error(fmt::format("unknown key {} in [setup]", brief(node.key)),
                            suggestion(node.key, {"run", "files"}, "its keys are run and files"));
            }
        });
    }
    return setup;
}

std::vector<Setup> build_setup(const std::vector<Setup>& typed, const Context& context,
                               Faults& faults) {
    std::vector<Setup> built;
    std::set<fs::path> seen;
    for (Setup setup : typed) {
        std::error_code unreadable;
        if (!seen.insert(fs::weakly_canonical(fs::path(context.directory) / setup.origin.file,
                                              unreadable))
                 .second) {
            continue;
        }
        std::vector<Setup::File> located;
        for (const Setup::File& file : setup.files) {
            faults.attempt(file.origin, [&] { located.push_back(locate(file, context)); });
        }
        setup.files = std::move(located);
        verify_setup(setup, faults);
        if (!setup.commands.empty()) {
            built.push_back(std::move(setup));
        }
    }
    return built;
}

void verify_setup(const Setup& setup, Faults& faults) {
    if (std::max(setup.files.size(), setup.commands.size()) > limits::list_entries) {
        faults.add(setup.origin,
                   fmt::format("[setup] has more files or commands than the limit of {}",
                               limits::list_entries));
        return;
    }
    if (setup.commands.empty() && !setup.files.empty()) {
        faults.add(setup.origin, "[setup] has files, but no command that could use them",
                   "add a line such as: run = [\"cp -r * /opt\"]");
    }
    for (const auto& command : setup.commands) {
        if (trim(command.value).empty() || command.value.find('\0') != std::string::npos) {
            faults.add(command.origin, "a command of [setup] is empty, or holds a NUL");
        }
    }
    for (auto file = setup.files.begin(); file != setup.files.end(); ++file) {
        const auto overlaps = [&](const Setup::File& other) {
            return is_within("/" + file->name, "/" + other.name) ||
                   is_within("/" + other.name, "/" + file->name);
        };
        if (!file->source.starts_with('/') || file->source.find('\0') != std::string::npos ||
            !stays_below(file->name)) {
            faults.add(file->origin, brief(file->source) + " cannot be a file of [setup]");
        } else if (std::any_of(setup.files.begin(), file, overlaps)) {
            faults.add(file->origin,
                       fmt::format("two files of [setup] would both be at {}", brief(file->name)),
                       "remove one, or name a directory that holds them");
        }
    }
}

std::string to_string(const Setup::File& file) {
    const std::string& source = file.source;
    if (fs::path(source).filename() == file.name ||
        (file.name != "." && !source.ends_with("/" + file.name))) {
        return source;
    }
    return file.name == "." ? source + "/./"
                            : source.substr(0, source.size() - file.name.size()) + "./" + file.name;
}

void advise_setup(const Environment& environment, Faults& warnings) {
    for (const Setup& setup : environment.setup) {
        for (const auto& command : setup.commands) {
            const auto has = [&](const std::string& pattern) {
                return fnmatch(pattern.c_str(), (command.value + " ").c_str(), 0) == 0;
            };
            for (const auto& [name, setting] : environment.env) {
                if ((has("*$" + name + "[!a-zA-Z0-9_]*") || has("*${" + name + "}*")) &&
                    !has("*" + name + "=*") && name != "HOME" && name != "PATH") {
                    warnings.add(
                        command.origin,
                        fmt::format("the commands of [setup] do not get {} from [env]", name),
                        "write its value into the command");
                }
            }
            if (has("*pip*install* -e *") && !has("*pip*install* -e /*")) {
                warnings.add(command.origin,
                             "an editable install would point into the working directory of "
                             "[setup], which is not kept",
                             "leave out -e, or mount the source and set PYTHONPATH");
            }
        }
    }
}

void inspect_setup(const Setup& setup, Faults& faults) {
    for (const Setup::File& file : setup.files) {
        if (access(file.source.c_str(), R_OK) != 0) {
            const SystemError cause("cannot read the file " + brief(file.source));
            faults.add(file.origin, cause.what(),
                       "a relative path in [setup] starts from the EDF's directory; ${PWD}/NAME "
                       "starts from yours");
        }
    }
}

}  // namespace brolga::edf

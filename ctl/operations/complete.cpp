// Completion for bash, zsh and fish. Their scripts only pass on the words typed so far and show the
// answer, so the subcommands' definitions are the one source.
//
// The answer's first line says what the shell is to add: "words" (nothing), "directories", "files",
// or "files EXTENSION|EXTENSION". Each further line is a candidate, a tab and its description.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "ctl/arguments.hpp"
#include "ctl/stores.hpp"
#include "edf/edf.hpp"

namespace brolga::ctl {

namespace {

using Words = std::vector<std::string>;

struct Completions {
    std::string from_shell = "words";
    /// Each with its description.
    std::map<std::string, std::string> candidates;
};

bool is_among(const std::string& word, const Words& words) {
    return std::find(words.begin(), words.end(), word) != words.end();
}

Completions complete_subcommands(const std::string& typed) {
    if (typed.starts_with('-')) {
        return {.candidates = {{"--help", "Print help"},
                               {"--parallax-imagestore", "Use this store"},
                               {"--profile", "Show how long each phase takes"},
                               {"--verbose", "Show what is being done"},
                               {"--version", "Print the release"}}};
    }
    Completions completions;
    for (const Subcommand& subcommand : subcommands()) {
        if (is_listed(subcommand)) {
            completions.candidates[subcommand.name] = subcommand.summary;
        }
    }
    return completions;
}

Completions complete_options(const std::vector<Argument>& arguments) {
    Completions completions;
    for (const Argument& argument : arguments) {
        if (is_option(argument)) {
            completions.candidates[split(argument.names, ',').back()] = argument.help;
        }
    }
    return completions;
}

Completions complete_environments() {
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    Completions completions{"files toml|yaml|yml"};
    for (const auto& [name, path] : edf::list(context, site)) {
        completions.candidates[name] = path;
    }
    return completions;
}

/// The stored names that begin with `typed`, or else files: bash cannot show both at once, as it
/// would cut the names at their slashes.
Completions complete_images(const std::string& typed, const std::string& only_store) {
    Completions completions;
    for (const auto& store : stores_to_read(store_options(only_store), !only_store.empty())) {
        for (const parallax::NameRecord& record : store.names()) {
            // Few people type Docker Hub's prefixes.
            for (const std::string prefix : {"", "docker.io/", "docker.io/library/"}) {
                if (record.name.starts_with(prefix + typed)) {
                    completions.candidates.emplace(record.name.substr(prefix.size()),
                                                   store.directory());
                    break;
                }
            }
        }
    }
    completions.from_shell = completions.candidates.empty() ? "files" : "words";
    return completions;
}

/// What a value is follows from the name that help gives it.
Completions complete_values(const Argument& argument, const std::string& typed,
                            const std::string& store) {
    const std::string& kind = is_option(argument) ? argument.value_name : argument.names;
    Completions completions;
    if (!argument.choices.empty()) {
        for (const std::string& choice : argument.choices) {
            completions.candidates[choice];
        }
    } else if (kind == "EDF") {
        completions = complete_environments();
    } else if (kind == "IMAGE" || kind == "SOURCE") {
        completions = complete_images(typed, store);
    } else if (is_among(kind, {"DIR", "CONTEXT"})) {
        completions.from_shell = "directories";
    } else if (is_among(kind, {"FILE", "OUTPUT", "PATH"})) {
        completions.from_shell = "files";
    }
    return completions;
}

const Argument* option_named(const std::vector<Argument>& arguments, const std::string& name) {
    const auto found = std::find_if(arguments.begin(), arguments.end(), [&](const Argument& each) {
        return is_among(name, split(each.names, ','));
    });
    return found == arguments.end() ? nullptr : &*found;
}

const Argument* positional_at(const std::vector<Argument>& arguments, size_t index) {
    for (const Argument& argument : arguments) {
        if (!is_option(argument) && (index-- == 0 || repeats(argument))) {
            return &argument;
        }
    }
    return nullptr;
}

/// `before` has the subcommand's finished words, and `typed` is the one at the cursor.
Completions complete_arguments(const Subcommand& subcommand, const Words& before,
                               const std::string& typed) {
    const std::vector<Argument> arguments = all_arguments(subcommand);
    const Argument* awaited = nullptr;
    size_t positionals = 0;
    std::string store;
    for (const std::string& word : before) {
        if (awaited != nullptr) {
            store = awaited->names == "--store" ? word : store;
            awaited = nullptr;
        } else if (word.starts_with("--store=")) {
            store = word.substr(word.find('=') + 1);
        } else if (word.starts_with('-') && word != "--") {
            const Argument* option = option_named(arguments, word);
            awaited = option != nullptr && takes_value(*option) ? option : nullptr;
        } else if (word == "--" || positional_at(arguments, positionals++) == nullptr) {
            return {"files"};  // The user's own command has begun.
        }
    }
    if (awaited == nullptr && typed.starts_with('-')) {
        return complete_options(arguments);
    }
    awaited = awaited != nullptr ? awaited : positional_at(arguments, positionals);
    return awaited != nullptr ? complete_values(*awaited, typed, store) : Completions();
}

Completions complete_line(const Words& before, const std::string& typed) {
    auto name = before.begin();
    for (; name != before.end() && name->starts_with('-'); ++name) {
        name += *name == "--parallax-imagestore" ? 1 : 0;
        if (name == before.end()) {
            return {.from_shell = "directories"};
        }
    }
    if (name == before.end()) {
        return complete_subcommands(typed);
    }
    for (const Subcommand& subcommand : subcommands()) {
        if (subcommand.name == *name || is_among(*name, subcommand.aliases)) {
            return complete_arguments(subcommand, {name + 1, before.end()}, typed);
        }
    }
    return {};
}

Words line;

int complete() {
    std::string typed;
    if (!line.empty()) {
        typed = line.back();
        line.pop_back();
    }
    // For "--option=VALUE", the candidates are those for the value alone.
    if (const size_t equals = typed.find('='); typed.starts_with("--") && equals != typed.npos) {
        line.push_back(typed.substr(0, equals));
        typed.erase(0, equals + 1);
    }
    const Completions completions = complete_line(line, typed);
    fmt::print("{}\n", completions.from_shell);
    for (const auto& [candidate, description] : completions.candidates) {
        if (candidate.starts_with(typed) &&
            (candidate + description).find_first_of("\t\n\033") == std::string::npos) {
            fmt::print("{}\t{}\n", candidate, description);
        }
    }
    return 0;
}

std::string shell;

int print_script() {
    // The packages have zsh's in one directory or the other.
    const std::map<std::string, Words> places{
        {"bash", {"bash-completion/completions/brolga"}},
        {"fish", {"fish/vendor_completions.d/brolga.fish"}},
        {"zsh", {"zsh/vendor-completions/_brolga", "zsh/site-functions/_brolga"}}};
    for (const std::string& place : places.at(shell)) {
        if (const auto script = read_file_if_exists(installed_path("share/" + place), 1 << 20)) {
            fmt::print("{}", *script);
            return 0;
        }
    }
    throw Error("this installation has no completion script for " + shell, "install Brolga again");
}

const Registration complete_registration({
    .name = "__complete",
    .summary = "List the ways to finish the last of these words",
    .examples = {"brolga __complete -- run tr"},
    .rest = &line,
    .run = complete,
});

const Registration completion_registration({
    .name = "completion",
    .group = "Operations",
    .summary = "Print a shell's completion script, where no package has installed it",
    .examples = {"source <(brolga completion bash)", "source <(brolga completion zsh)",
                 "brolga completion fish | source"},
    .arguments = {{"SHELL", &shell, "The shell", "", true, {"bash", "zsh", "fish"}}},
    .run = print_script,
});

}  // namespace
}  // namespace brolga::ctl

#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace brolga::ctl {

/// An option or positional argument, and the variable that it fills.
struct Argument {
    /// "-o,--output" for an option, "IMAGE" for a positional argument.
    std::string names;
    /// A bool is a flag. A list repeats as an option, and takes the rest as a positional argument.
    std::variant<bool*, std::string*, std::vector<std::string>*> value;
    std::string help;
    /// What help calls an option's value, such as "DIR".
    std::string value_name;
    bool required = false;
    /// If not empty, the only values allowed.
    std::vector<std::string> choices;
};

/// One subcommand. It is described as data so that only main.cpp has to compile CLI11.
struct Subcommand {
    std::string name;
    std::vector<std::string> aliases;
    /// The heading under which `brolga --help` lists it.
    std::string group;
    std::string summary;
    /// Whole command lines, shown at the end of its help.
    std::vector<std::string> examples;
    std::vector<Argument> arguments;
    /// If set, receives every word from the first that `arguments` does not claim, options too.
    std::vector<std::string>* rest = nullptr;
    /// Gives the exit status, or throws an Error.
    std::function<int()> run;
};

std::vector<Subcommand>& subcommands();

/// Each subcommand's file defines one of these, so adding a file adds a subcommand.
struct Registration {
    explicit Registration(Subcommand subcommand) { subcommands().push_back(std::move(subcommand)); }
};

}  // namespace brolga::ctl

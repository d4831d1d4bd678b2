#pragma once

#include <vector>

#include "ctl/command.hpp"

// Reading the subcommands' definitions, for the completions and the man pages.
namespace brolga::ctl {

/// A subcommand with no group is for Brolga's own scripts, and help leaves it out.
inline bool is_listed(const Subcommand& subcommand) {
    return !subcommand.group.empty();
}

inline bool is_option(const Argument& argument) {
    return argument.names.starts_with('-');
}

inline bool takes_value(const Argument& argument) {
    return !std::holds_alternative<bool*>(argument.value);
}

inline bool repeats(const Argument& argument) {
    return std::holds_alternative<std::vector<std::string>*>(argument.value);
}

/// A subcommand's arguments, with the flags that the parser adds.
inline std::vector<Argument> all_arguments(const Subcommand& subcommand) {
    bool* const flag = nullptr;
    std::vector<Argument> arguments = subcommand.arguments;
    if (subcommand.rest == nullptr) {
        arguments.push_back({"-v,--verbose", flag, "Show what is being done"});
    }
    arguments.push_back({"-h,--help", flag, "Print help"});
    return arguments;
}

}  // namespace brolga::ctl

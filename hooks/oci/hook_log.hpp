#pragma once

#include <exception>
#include <string>

// How the hook reaches the user, as Podman discards a hook's own stderr.
namespace brolga::hooks {

struct Report {
    enum class Kind { note, warning, error };

    Kind kind = Kind::note;
    std::string text;
    std::string hint;
};

/// Adds to the log in a container's state directory. Under plain Podman, where that is empty, it
/// writes to Podman's stderr.
void tell_user(const std::string& state_directory, const Report& report);
void tell_user(const std::string& state_directory, const std::exception& failure);

void clear_hook_log(const std::string& state_directory);
/// Shows the notes and warnings in the log, if there is one, and throws its errors.
void relay_hook_log(const std::string& state_directory);

}  // namespace brolga::hooks

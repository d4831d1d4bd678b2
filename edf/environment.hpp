#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"

namespace brolga::edf {

/// Who is reading an EDF, and from where.
struct Context {
    Variables variables;
    /// Relative paths start here.
    std::string directory;
};

/// This process's variables and working directory.
Context current_context();

/// Where a value was set: a file and line, or something else, such as "--container-mounts".
struct Origin {
    std::string file;
    int line = 0;
    /// The line as it was typed, for messages. It does not travel to the nodes.
    std::string text;
    /// Whether this is one of the site's defaults. A request cannot claim that.
    bool from_site = false;
    /// Whether it is a variable that the site does not let a job replace.
    bool locked = false;

    /// Whether nobody has set the value.
    bool is_default() const { return file.empty(); }
    /// "train.toml:7", or `file` alone if there is no line.
    std::string to_string() const;
};

template <typename T>
struct Setting {
    T value{};
    Origin origin;
};

struct Mount {
    /// `squashfs` mounts a SquashFS file's contents; `umount` hides what is at the target.
    enum class Kind { bind, squashfs, tmpfs, umount };

    Kind kind = Kind::bind;
    std::string source;
    std::string target;
    std::vector<std::string> flags;
    Origin origin;

    bool has_flag(std::string_view flag) const;
};

using Table = std::map<std::string, Setting<std::string>, std::less<>>;

/// One EDF's [setup].
struct Setup {
    struct File {
        /// On the host. In a `Layer`, it is still as it was typed.
        std::string source;
        /// Where it is put, relative to the commands' working directory.
        std::string name;
        Origin origin;
    };

    std::vector<File> files;
    /// For the image's shell. Brolga expands nothing in them.
    std::vector<Setting<std::string>> commands;
    Origin origin;
};

/// Settings as they were typed, in one file or in several merged: nothing is expanded yet.
struct Layer {
    std::vector<Setting<std::string>> bases;
    std::optional<Setting<std::string>> image;
    std::optional<Setting<std::string>> workdir;
    std::optional<Setting<bool>> entrypoint;
    std::optional<Setting<bool>> writable;
    std::vector<Setting<std::string>> mounts;
    std::vector<Setting<std::string>> devices;
    Table env;
    Table annotations;
    std::vector<Setup> setup;
};

/// An environment: an EDF with its bases merged.
///
/// Until `resolve`, its strings may hold variables that only a node or the image can supply, and
/// a literal "$" is written "$$" (edf/template.hpp).
struct Environment {
    /// An absolute path or an image source. Without one, no container is started.
    std::optional<Setting<std::string>> image;
    std::optional<Setting<std::string>> workdir;
    Setting<bool> entrypoint{false};
    Setting<bool> writable{true};
    std::vector<Mount> mounts;
    std::vector<Setting<std::string>> devices;
    /// An empty value unsets the variable.
    Table env;
    Table annotations;
    /// Set by `resolve`: the entries of `env` that differ between tasks, still unexpanded.
    Variables task_env;
    /// Each makes an image from that of the one before; a base's comes first.
    std::vector<Setup> setup;

    /// Whether an annotation, such as "com.sarus.perfmon", is "true".
    bool switched_on(std::string_view annotation) const;
};

}  // namespace brolga::edf

#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"

namespace brolga::edf {

/// Where a value was set: a file and line, or something else, such as "--container-mounts".
struct Origin {
    std::string file;
    int line = 0;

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

/// An environment: an EDF with its bases merged.
///
/// Until `resolve`, its strings may hold variables that only a node or the image can supply.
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
};

}  // namespace brolga::edf

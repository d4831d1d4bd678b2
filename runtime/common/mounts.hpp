#pragma once

#include <optional>
#include <string>
#include <vector>

#include "edf/environment.hpp"

namespace brolga::runtime {

using Mounts = std::vector<edf::Mount>;

inline constexpr const char* roots_home = "/root";
/// Marks the mounts that a container gets without asking.
inline constexpr const char* unasked_flag = "unasked";
/// On an "umount": it leaves alone what the user or the site has mounted at or above its target.
inline constexpr const char* automatic_flag = "automatic";
inline constexpr const char* mount_home_option = "--container-mount-home";

/// Lets what --container-mount-home has mounted show at /root too, if the step is `as_root`.
void place_roots_home(Mounts& mounts, bool as_root);

/// What is left of `mounts` when a later one replaces an earlier one on the same target, and those
/// that may be missing and are have been dropped. Parents come before their children.
Mounts effective_mounts(const Mounts& mounts);

/// Where a path of the host is in the container, if it is mounted; and the reverse.
std::optional<std::string> path_inside(const std::string& host_path, const Mounts& mounts);
std::optional<std::string> path_on_host(const std::string& path, const Mounts& mounts);
bool is_under_mount(const std::string& path, const Mounts& mounts);

/// Whether `path` is absolute, and leads to a file.
bool exists_on_host(const std::string& path);
/// Whether a name directly under "/" is one of the operating system's, such as "usr" or "tmp".
bool is_system_name(std::string_view name);

}  // namespace brolga::runtime

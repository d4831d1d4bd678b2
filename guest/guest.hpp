#pragma once

#include <string>
#include <vector>

namespace brolga::guest {

/// Where Brolga's own files appear in every container.
inline constexpr const char* directory = "/.brolga";
inline constexpr const char* program = "/.brolga/brolga-guest";
inline constexpr const char* anchor_socket = "/.brolga/anchor.sock";
inline constexpr const char* host_socket = "/.brolga/host.sock";

/// The container's own process: reports its variables, then waits until it is let go.
int anchor(const std::vector<std::string>& variables);

/// Executes a command in a new user namespace, in which the container's root has these ids.
int execute_as(const std::string& uid, const std::string& gid, char** argv);

/// Executes the program at `path` with its stderr added to the file `log`.
int execute_logged(const char* log, const char* path, char** argv);

/// As an OCI hook: makes the mount at `root` read-only, but not those below it.
int make_read_only(const char* root);

/// Does what slurmstepd does when Slurm starts it as "slurm_script_launcher".
int launch_script(const char* path, char** argv);

/// Stands in for a command of the host: has it run outside with our descriptors, passes signals on,
/// and ends as it did.
int relay(const std::vector<std::string>& argv, const std::vector<std::string>& variables);

}  // namespace brolga::guest

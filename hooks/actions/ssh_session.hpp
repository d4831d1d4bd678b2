#pragma once

// What the SSH listener and the library that it loads into Dropbear agree on.
namespace brolga::hooks::ssh_session {

/// In the container. Dropbear takes it for the user's home, and finds the authorised keys in it.
inline constexpr const char* home = "/.brolga-host/ssh";
inline constexpr const char* tools = "/.brolga-host/ssh/lib";
inline constexpr const char* loader = "/.brolga-host/ssh/lib/loader";
inline constexpr const char* sftp_server = "/.brolga-host/ssh/lib/sftp-server";
/// A link to where the step's tasks start, which the runtime makes once it knows.
inline constexpr const char* working_directory = "/.brolga/working-directory";
/// Holds the container's variables, each ending in a NUL.
inline constexpr int variables_fd = 3;

}  // namespace brolga::hooks::ssh_session

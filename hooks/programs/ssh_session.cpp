// Preloaded into Dropbear, which has no options for any of this: only the container's user exists,
// their keys are not in their home (which may be the real one, mounted), and a session starts with
// the job's variables and directory. It uses the C library alone, as nothing else is at hand.

#include "hooks/actions/ssh_session.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

namespace session = brolga::hooks::ssh_session;

passwd user;
char* real_home = nullptr;
char* variables = nullptr;
size_t variables_size = 0;
std::array<char, PATH_MAX> directory;
bool shell_was_listed = false;

void find_user() {
    user.pw_uid = getuid();
    user.pw_gid = getgid();
    user.pw_passwd = user.pw_gecos = strdup("*");
    user.pw_dir = strdup(session::home);
    user.pw_shell = strdup("/bin/sh");
    FILE* file = std::fopen("/etc/passwd", "re");
    while (const passwd* entry = file != nullptr ? fgetpwent(file) : nullptr) {
        if (entry->pw_uid == user.pw_uid) {
            user.pw_name = strdup(entry->pw_name);
            real_home = strdup(entry->pw_dir);
            if (access(entry->pw_shell, X_OK) == 0) {
                user.pw_shell = strdup(entry->pw_shell);
            }
            break;
        }
    }
    if (file != nullptr) {
        std::fclose(file);
    }
}

__attribute__((constructor)) void start() {
    unsetenv("LD_PRELOAD");
    find_user();
    if (realpath(session::working_directory, directory.data()) == nullptr &&
        getcwd(directory.data(), directory.size()) == nullptr) {
        directory[0] = '\0';
    }
    const size_t size = lseek(session::variables_fd, 0, SEEK_END);
    void* mapped =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, session::variables_fd, 0);
    if (mapped != MAP_FAILED) {
        variables = static_cast<char*>(mapped);
        variables_size = size;
    }
    close(session::variables_fd);
}

void restore_job() {
    setenv("HOME", real_home, 1);
    for (size_t at = 0; at < variables_size; at += std::strlen(variables + at) + 1) {
        char* entry = variables + at;
        // These describe this session, not the terminal from which the job was submitted.
        if (std::strncmp(entry, "SSH_", 4) != 0 && std::strncmp(entry, "TERM=", 5) != 0 &&
            std::strncmp(entry, "DISPLAY=", 8) != 0) {
            putenv(entry);
        }
    }
    if (chdir(directory.data()) != 0) {
        std::perror(directory.data());
    }
}

/// A user who is root in the container still logs in under their own name.
bool is_jobs_user(const char* name) {
    for (size_t at = 0; at < variables_size; at += std::strlen(variables + at) + 1) {
        if (std::strncmp(variables + at, "USER=", 5) == 0) {
            return std::strcmp(variables + at + 5, name) == 0;
        }
    }
    return false;
}

/// Dropbear answers a request for SFTP by having the shell run a path that is fixed at its build.
bool asks_for_sftp(char* const* arguments) {
    if (arguments[1] == nullptr || arguments[2] == nullptr) {
        return false;
    }
    const char* name = std::strrchr(arguments[2], '/');
    return name != nullptr && std::strcmp(name, "/sftp-server") == 0 &&
           std::strchr(arguments[2], ' ') == nullptr && access(session::sftp_server, X_OK) == 0;
}

}  // namespace

extern "C" {

passwd* getpwnam(const char* name) {
    const bool is_known =
        user.pw_name != nullptr && (std::strcmp(name, user.pw_name) == 0 || is_jobs_user(name));
    return is_known ? &user : nullptr;
}

passwd* getpwuid(uid_t uid) {
    return user.pw_name != nullptr && uid == user.pw_uid ? &user : nullptr;
}

/// With no group "tty", a terminal is given to the user's own group, the only one that is mapped.
group* getgrnam(const char* /*name*/) {
    return nullptr;
}

/// Dropbear calls this if it is root, and the user namespace forbids it.
int initgroups(const char* /*user*/, gid_t /*group*/) {
    return 0;
}

void setusershell() noexcept {
    shell_was_listed = false;
}

char* getusershell() noexcept {
    char* shell = shell_was_listed ? nullptr : user.pw_shell;
    shell_was_listed = true;
    return shell;
}

int execv(const char* path, char* const* arguments) noexcept {
    restore_job();
    if (asks_for_sftp(arguments)) {
        return execle(session::loader, session::loader, "--library-path", session::tools,
                      session::sftp_server, nullptr, std::array<char*, 1>{}.data());
    }
    return execve(path, arguments, environ);
}

}  // extern "C"

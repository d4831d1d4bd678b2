// The guest's ways of going before another program.

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "guest/guest.hpp"

namespace brolga::guest {

namespace {

bool write_setting(const char* path, const std::string& text) {
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    return write(file, text.data(), text.size()) == static_cast<ssize_t>(text.size());
}

/// With the statuses that an OCI runtime or a shell would give.
int report_failed_exec(const char* path) {
    const int code = errno;
    std::fprintf(stderr, "cannot execute %s: %s\n", path, std::strerror(code));
    return code == ENOENT ? 127 : 126;
}

}  // namespace

int execute_as(const std::string& uid, const std::string& gid, char** argv) {
    if (unshare(CLONE_NEWUSER) != 0 || !write_setting("/proc/self/setgroups", "deny") ||
        !write_setting("/proc/self/uid_map", uid + " 0 1") ||
        !write_setting("/proc/self/gid_map", gid + " 0 1")) {
        std::perror("brolga-guest: cannot make the user's namespace");
        return 125;
    }
    execvp(argv[0], argv);
    return report_failed_exec(argv[0]);
}

int execute_logged(const char* log, const char* path, char** argv) {
    dup2(open(log, O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO);
    execv(path, argv);
    return report_failed_exec(path);
}

int launch_script(const char* path, char** argv) {
    syscall(SYS_close_range, 3, ~0U, 0);
    setpgid(0, 0);
    execv(path, argv);
    return report_failed_exec(path);
}

}  // namespace brolga::guest

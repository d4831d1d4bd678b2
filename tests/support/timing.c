/* An LD_PRELOAD library that brings about moments which a test could not otherwise wait for.
 *
 * TIMING_STOP_BEFORE=NAME  the process stops itself before it renames a file to NAME
 * TIMING_STOP_AFTER=NAME   the same, once it has done so
 * TIMING_QUICK_HOURS=1     a wait of exactly an hour ends after a tenth of a second
 */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void stop_if_named(const char* variable, const char* path) {
    const char* name = getenv(variable);
    if (name != NULL && strcmp(basename(path), name) == 0) {
        raise(SIGSTOP);
    }
}

int rename(const char* from, const char* to) {
    stop_if_named("TIMING_STOP_BEFORE", to);
    const int status = REAL(rename)(from, to);
    if (status == 0) {
        stop_if_named("TIMING_STOP_AFTER", to);
    }
    return status;
}

int poll(struct pollfd* fds, nfds_t count, int timeout) {
    const int is_an_hour = timeout > 3590 * 1000 && timeout <= 3600 * 1000;
    return REAL(poll)(fds, count, is_an_hour && getenv("TIMING_QUICK_HOURS") ? 100 : timeout);
}

int __poll_chk(struct pollfd* fds, nfds_t count, int timeout, size_t room) {
    (void)room;
    return poll(fds, count, timeout);
}

/* An LD_PRELOAD library that makes a local disk behave like a troublesome shared filesystem.
 *
 * FAULT_POOR=1        no locks, links, device nodes, extended attributes, O_TMPFILE or chown
 * FAULT_SKEW=SECONDS  this node's clock is wrong by so much
 * FAULT_SQUASH=1      root_squash: files are reached as nobody
 * FAULT_LUSTRE=1      statfs says that everything is on Lustre
 * FAULT_HIDE=MS       a JSON record cannot be opened until it is so old, as under NFS's caching
 * FAULT_AT=N          from the Nth change to a file on, every one fails with FAULT_ERRNO, or if
 *                     that is unset, the process gets SIGKILL there
 */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define FAILING(code) (errno = (code), -1)

static long setting(const char* name) {
    const char* value = getenv(name);
    return value != NULL ? atol(value) : 0;
}

__attribute__((constructor)) static void squash(void) {
    if (setting("FAULT_SQUASH")) {
        setfsgid(65534);
        setfsuid(65534);
    }
}

/* Counts a change. True, with errno set, if it is to fail. */
static int change_fails(void) {
    static atomic_long changes;
    if (setting("FAULT_AT") == 0 || ++changes < setting("FAULT_AT")) {
        return 0;
    }
    if (setting("FAULT_ERRNO") == 0) {
        kill(getpid(), SIGKILL);
    }
    errno = (int)setting("FAULT_ERRNO");
    return 1;
}

static int is_file(int fd) {
    struct stat status;
    return fd > 2 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

static int is_hidden(const char* path) {
    struct stat status;
    struct timespec now;
    REAL(clock_gettime)(CLOCK_REALTIME, &now);
    return (strstr(path, "/image.json") != NULL || strstr(path, "/names/") != NULL) &&
           setting("FAULT_HIDE") && stat(path, &status) == 0 &&
           (now.tv_sec - status.st_ctime) * 1000 +
                   (now.tv_nsec - status.st_ctim.tv_nsec) / 1000000 <
               setting("FAULT_HIDE");
}

int open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    if ((flags & O_TMPFILE) == O_TMPFILE && setting("FAULT_POOR")) {
        return FAILING(EOPNOTSUPP);
    }
    /* An existing file is refused as existing, even on a full disk. */
    if ((flags & O_CREAT) && access(path, F_OK) != 0 && change_fails()) {
        return -1;
    }
    return is_hidden(path) ? FAILING(ENOENT) : REAL(open)(path, flags, mode);
}

int mkdir(const char* path, mode_t mode) {
    return access(path, F_OK) != 0 && change_fails() ? -1 : REAL(mkdir)(path, mode);
}

int rename(const char* from, const char* to) {
    return change_fails() ? -1 : REAL(rename)(from, to);
}

ssize_t write(int fd, const void* data, size_t size) {
    return is_file(fd) && change_fails() ? -1 : REAL(write)(fd, data, size);
}

ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
    return change_fails() ? -1 : REAL(pwrite)(fd, data, size, offset);
}

int fsync(int fd) {
    return change_fails() ? -1 : REAL(fsync)(fd);
}

/* Removal needs no space, so it is only a place to be killed at. */
int unlink(const char* path) {
    return setting("FAULT_ERRNO") == 0 && change_fails() ? -1 : REAL(unlink)(path);
}

int flock(int fd, int operation) {
    return setting("FAULT_POOR") ? FAILING(ENOLCK) : REAL(flock)(fd, operation);
}

int fcntl(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    const int locks = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
                      command == F_OFD_SETLKW;
    return locks && setting("FAULT_POOR") ? FAILING(ENOLCK) : REAL(fcntl)(fd, command, argument);
}

#define REFUSED(name, parameters, arguments)                                  \
    int name parameters {                                                     \
        return setting("FAULT_POOR") ? FAILING(EPERM) : REAL(name) arguments; \
    }

REFUSED(link, (const char* a, const char* b), (a, b))
REFUSED(linkat, (int a, const char* b, int c, const char* d, int e), (a, b, c, d, e))
REFUSED(symlink, (const char* a, const char* b), (a, b))
REFUSED(mknod, (const char* a, mode_t b, dev_t c), (a, b, c))
REFUSED(chown, (const char* a, uid_t b, gid_t c), (a, b, c))
REFUSED(setxattr, (const char* a, const char* b, const void* c, size_t d, int e), (a, b, c, d, e))
REFUSED(fsetxattr, (int a, const char* b, const void* c, size_t d, int e), (a, b, c, d, e))

int statfs(const char* path, struct statfs* result) {
    const int status = REAL(statfs)(path, result);
    if (setting("FAULT_LUSTRE")) {
        result->f_type = 0x0BD00BD0;
    }
    return status;
}

time_t time(time_t* result) {
    const time_t now = REAL(time)(NULL) + setting("FAULT_SKEW");
    return result != NULL ? (*result = now) : now;
}

int clock_gettime(clockid_t clock, struct timespec* result) {
    const int status = REAL(clock_gettime)(clock, result);
    result->tv_sec += clock == CLOCK_REALTIME ? setting("FAULT_SKEW") : 0;
    return status;
}

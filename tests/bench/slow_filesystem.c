// A stand-in for a parallel filesystem: shows a directory through FUSE, delays each request
// that the kernel's caches do not absorb, and prints a line "OPERATION BYTES" for it.
// Usage, as root: slow_filesystem DIRECTORY MICROSECONDS [MB-PER-SECOND LINK-FILE]
// All that are given the same LINK-FILE, of eight bytes, share that bandwidth.
#define _GNU_SOURCE
#define FUSE_USE_VERSION 312
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

typedef struct fuse_file_info File;

static long latency;
static long bytes_per_microsecond;
// When the shared link is next free, in microseconds.
static atomic_long* link_free;

// Gives the time until these bytes have passed the link.
static long queue_for_link(long bytes) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    const long now = clock.tv_sec * 1000000 + clock.tv_nsec / 1000;
    long start = *link_free, end;
    do {
        end = (start > now ? start : now) + bytes / bytes_per_microsecond;
    } while (!atomic_compare_exchange_weak(link_free, &start, end));
    return end - now;
}

// Pays for one request, and gives its result as FUSE wants it.
static int transferred(const char* operation, long result, long bytes) {
    const int answer = result < 0 ? -errno : (int)result;
    usleep(latency + (link_free != NULL && bytes > 0 ? queue_for_link(bytes) : 0));
    dprintf(STDOUT_FILENO, "%s %ld\n", operation, bytes < 0 ? 0 : bytes);
    return answer;
}

static int served(const char* operation, long result) {
    return transferred(operation, result, 0);
}

// The backing directory is the current one.
static const char* local(const char* path) {
    return path[1] == '\0' ? "." : path + 1;
}

static int given_to_caller(const char* path, int result) {
    const struct fuse_context* caller = fuse_get_context();
    return result < 0 ? result : lchown(local(path), caller->uid, caller->gid);
}

// Generous to trees of small files: names, missing names, attributes and data are all cached for
// longer than a benchmark runs. As on Lustre and NFS, each open goes to the server.
static void* on_init(struct fuse_conn_info* connection, struct fuse_config* config) {
    config->entry_timeout = config->negative_timeout = config->attr_timeout = 3600;
    if (getenv("SLOW_SEES_NEW_NAMES") != NULL) {  // for nodes that wait for each other's files
        config->negative_timeout = 0;
    }
    config->use_ino = config->kernel_cache = config->hard_remove = 1;
    connection->want &= ~(FUSE_CAP_READDIRPLUS | FUSE_CAP_AUTO_INVAL_DATA);
    connection->want |= FUSE_CAP_CACHE_SYMLINKS;
    connection->max_background = 64;
    return NULL;
}

static int on_getattr(const char* path, struct stat* status, File* file) {
    return served("stat", file ? fstat(file->fh, status) : lstat(local(path), status));
}

static int on_readlink(const char* path, char* target, size_t size) {
    const int length = served("readlink", readlink(local(path), target, size - 1));
    target[length < 0 ? 0 : length] = '\0';
    return length < 0 ? length : 0;
}

static int on_getxattr(const char* path, const char* name, char* value, size_t size) {
    return served("getxattr", lgetxattr(local(path), name, value, size));
}

static int on_statfs(const char* path, struct statvfs* status) {
    return served("statfs", statvfs(local(path), status));
}

static int on_readdir(const char* path, void* buffer, fuse_fill_dir_t fill, off_t offset,
                      File* file, enum fuse_readdir_flags flags) {
    (void)offset, (void)file, (void)flags;
    DIR* directory = opendir(local(path));
    if (directory == NULL) {
        return served("readdir", -1);
    }
    for (const struct dirent* entry; (entry = readdir(directory)) != NULL;) {
        const struct stat status = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
        fill(buffer, entry->d_name, &status, 0, 0);
    }
    return served("readdir", closedir(directory));
}

static int on_open(const char* path, File* file) {
    const int fd = open(local(path), file->flags & ~O_DIRECT);
    file->fh = fd;
    return served("open", fd < 0 ? -1 : 0);
}

static int on_create(const char* path, mode_t mode, File* file) {
    const int fd = open(local(path), file->flags, mode);
    file->fh = fd;
    return served("create", given_to_caller(path, fd));
}

static int on_release(const char* path, File* file) {
    (void)path;
    return served("close", close(file->fh));
}

static int on_read(const char* path, char* buffer, size_t size, off_t offset, File* file) {
    (void)path;
    const ssize_t count = pread(file->fh, buffer, size, offset);
    return transferred("read", count, count);
}

static int on_write(const char* path, const char* data, size_t size, off_t offset, File* file) {
    (void)path;
    return served("write", pwrite(file->fh, data, size, offset));
}

static int on_truncate(const char* path, off_t size, File* file) {
    return served("setattr", file ? ftruncate(file->fh, size) : truncate(local(path), size));
}

static int on_chmod(const char* path, mode_t mode, File* file) {
    return served("setattr", file ? fchmod(file->fh, mode) : chmod(local(path), mode));
}

static int on_utimens(const char* path, const struct timespec times[2], File* file) {
    return served("setattr", file ? futimens(file->fh, times)
                                  : utimensat(AT_FDCWD, local(path), times, AT_SYMLINK_NOFOLLOW));
}

static int on_mkdir(const char* path, mode_t mode) {
    return served("mkdir", given_to_caller(path, mkdir(local(path), mode)));
}

static int on_symlink(const char* target, const char* path) {
    return served("link", given_to_caller(path, symlink(target, local(path))));
}

static int on_link(const char* from, const char* to) {
    return served("link", link(local(from), local(to)));
}

static int on_rename(const char* from, const char* to, unsigned flags) {
    return served("rename", renameat2(AT_FDCWD, local(from), AT_FDCWD, local(to), flags));
}

static int on_remove(const char* path) {
    return served("remove", remove(local(path)));
}

static const struct fuse_operations operations = {
    .init = on_init,
    .getattr = on_getattr,
    .readlink = on_readlink,
    .getxattr = on_getxattr,
    .statfs = on_statfs,
    .readdir = on_readdir,
    .open = on_open,
    .create = on_create,
    .release = on_release,
    .read = on_read,
    .write = on_write,
    .truncate = on_truncate,
    .chmod = on_chmod,
    .utimens = on_utimens,
    .mkdir = on_mkdir,
    .symlink = on_symlink,
    .link = on_link,
    .rename = on_rename,
    .unlink = on_remove,
    .rmdir = on_remove,
};

int main(int argc, char** argv) {
    if ((argc != 3 && argc != 5) || chdir(argv[1]) != 0) {
        fprintf(stderr, "usage: slow_filesystem DIRECTORY MICROSECONDS [MB-PER-SECOND FILE]\n");
        return 2;
    }
    latency = atol(argv[2]);
    if (argc == 5) {
        bytes_per_microsecond = atol(argv[3]);
        link_free = mmap(NULL, sizeof *link_free, PROT_READ | PROT_WRITE, MAP_SHARED,
                         open(argv[4], O_RDWR), 0);
    }
    umask(0);
    char* words[] = {argv[0], "-oallow_other,default_permissions"};
    struct fuse_args arguments = FUSE_ARGS_INIT(2, words);
    struct fuse* fuse = fuse_new(&arguments, &operations, sizeof operations, NULL);
    if (fuse == NULL || fuse_mount(fuse, argv[1]) != 0) {
        return 1;
    }
    struct fuse_loop_config* threads = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(threads, 64);
    return fuse_loop_mt(fuse, threads) == 0 ? 0 : 1;
}

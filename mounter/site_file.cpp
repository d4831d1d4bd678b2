#include "mounter/site_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/text.hpp"

namespace brolga::mounter {

namespace {

constexpr long fuse_magic = 0x65735546;

/// What would let a user decide the content of this file or directory, if anything.
const char* weakness(int fd, uid_t owner, bool above_store) {
    struct stat status {};
    struct statfs filesystem {};
    if (fstat(fd, &status) != 0 || fstatfs(fd, &filesystem) != 0) {
        return "cannot be examined";
    }
    if (filesystem.f_type == fuse_magic) {
        return "is on FUSE, where any owner can be claimed";
    }
    if (S_ISLNK(status.st_mode)) {
        return "is a symbolic link";
    }
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
        return "is neither a file nor a directory";
    }
    if (status.st_uid != 0 && status.st_uid != owner) {
        return "belongs to a user";
    }
    // Nobody can replace an admin's directory in a sticky one, such as /scratch. Within a store a
    // user could still link some other file of root's. The group's bits also bound a POSIX ACL.
    const bool is_sticky = above_store && (status.st_mode & S_ISVTX) != 0;
    return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 && !is_sticky
               ? "is writable by its group or by others"
               : nullptr;
}

/// Empty if the store lacks the file.
Fd open_in_store(const std::string& store, const std::string& relative, uid_t owner) {
    const size_t store_depth = split(store, '/').size();
    const std::vector<std::string> names = split(store + "/" + relative, '/');
    Fd level = open_file("/", O_PATH);
    std::string path;
    for (size_t depth = 0;; ++depth) {
        if (const char* fault = weakness(level.get(), owner, depth < store_depth)) {
            throw Error(fmt::format("{} {}", quote(path.empty() ? "/" : path), fault),
                        "the kernel reads only files that nobody but an admin can change");
        }
        if (depth == names.size()) {
            return open_file(path_of(level), O_RDONLY);
        }
        path += "/" + names[depth];
        level.reset(openat(level.get(), names[depth].c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
        if (!level && errno == ENOENT) {
            return {};
        }
        if (!level) {
            throw SystemError("cannot open " + quote(path));
        }
    }
}

}  // namespace

SiteStores parse_site_stores(const std::vector<std::string>& arguments) {
    constexpr std::string_view owner_key = "owner=";
    SiteStores stores;
    for (const std::string& argument : arguments) {
        const passwd* owner =
            argument.starts_with(owner_key) ? getpwnam(&argument[owner_key.size()]) : nullptr;
        if (owner != nullptr) {
            stores.owner = owner->pw_uid;
        } else if (argument.starts_with('/')) {
            stores.paths.push_back(argument);
        } else {
            throw Error(
                "plugstack.conf gives spank_brolga_mount.so the wrong argument " + quote(argument),
                "an admin can write the absolute paths of site stores, and owner=ACCOUNT");
        }
    }
    return stores;
}

Fd open_site_file(const SiteStores& stores, const std::string& relative) {
    std::exception_ptr refusal;
    for (const std::string& store : stores.paths) {
        try {
            if (Fd file = open_in_store(store, relative, stores.owner)) {
                return file;
            }
        } catch (const Error&) {
            refusal = refusal ? refusal : std::current_exception();
        }
    }
    if (refusal) {
        std::rethrow_exception(refusal);
    }
    throw Error("the image is in none of the stores that plugstack.conf names");
}

}  // namespace brolga::mounter

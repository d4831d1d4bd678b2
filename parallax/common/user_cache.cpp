#include "parallax/common/user_cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/crc64.h>
#include <sqfs/super.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/files.hpp"

namespace brolga::parallax {

namespace fs = std::filesystem;

namespace {

bool is_private(const struct stat& status, mode_t type) {
    return (status.st_mode & S_IFMT) == type && status.st_uid == geteuid() &&
           (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

std::string user_cache_directory(const std::string& store) {
    return store.empty() ? "" : fmt::format("{}/cache-{}", store, outer_uid());
}

void make_user_cache(const std::string& directory) {
    if (mkdir(directory.c_str(), S_IRWXU) != 0 && errno == ENOENT) {
        // A user who runs only files, or the site's images, has no store yet.
        const fs::path store = fs::path(directory).parent_path();
        std::error_code ignored;
        fs::create_directories(store.parent_path(), ignored);
        mkdir(store.c_str(), S_IRWXU);
        mkdir(directory.c_str(), S_IRWXU);
    }
    const auto status = status_of(directory);
    if (!status || !is_private(*status, S_IFDIR)) {
        throw Error(quote(directory) + " is not a private directory of yours");
    }
}

Fd open_cached(const std::string& path) {
    Fd file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat status {};
    return file && fstat(file.get(), &status) == 0 && is_private(status, S_IFREG) ? std::move(file)
                                                                                  : Fd();
}

void write_cached(const std::string& path, std::string_view contents) {
    const std::string draft = path + ".tmp-" + random_token();
    try {
        write_file(draft, contents, S_IRUSR | S_IWUSR);
        if (rename(draft.c_str(), path.c_str()) != 0) {
            throw SystemError("cannot write " + quote(path));
        }
    } catch (const Error&) {
        unlink(draft.c_str());
        throw;
    }
}

uint64_t clear_user_cache(const std::string& directory, bool dry_run) {
    const auto own = status_of(directory);
    if (!own || !is_private(*own, S_IFDIR)) {
        return 0;
    }
    uint64_t size = 0;
    for (const std::string& name : list_directory(directory)) {
        const std::string path = fs::path(directory) / name;
        const auto status = status_of(path);
        if (status && (dry_run || unlink(path.c_str()) == 0)) {
            size += status->st_size;
        }
    }
    if (!dry_run) {
        rmdir(directory.c_str());
    }
    return size;
}

std::string image_file_key(int fd, const std::string& path, uint64_t offset, bool is_stored) {
    struct stat status {};
    if (fstat(fd, &status) != 0) {
        throw SystemError("cannot examine " + quote(path));
    }
    std::string facts(sizeof(sqfs_super_t), '\0');
    read_up_to(fd, offset, facts.data(), facts.size(), quote(path));
    facts += fmt::format(" {} {} ", offset, status.st_size);
    // A copy that is in no store has no name of its own, only a descriptor's.
    facts +=
        is_stored && !path.starts_with("/proc/")
            ? fs::path(path).filename().string()
            : fmt::format("{} {}.{} {}.{}", status.st_ino, status.st_mtim.tv_sec,
                          status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    // Not SHA-256, as loading OpenSSL would slow down every start of the FUSE server.
    const auto* bytes = reinterpret_cast<const unsigned char*>(facts.data());
    return fmt::format("{:016x}{:016x}", crc64_ecma_refl(0, bytes, facts.size()),
                       crc64_jones_refl(0, bytes, facts.size()));
}

}  // namespace brolga::parallax

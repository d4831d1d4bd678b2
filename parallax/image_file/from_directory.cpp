#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <set>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/image_file/live_file.hpp"

// An image of a directory that may be in use.
namespace brolga::parallax {

namespace {

/// A file that changes under every one of so many readings, or so many bytes of them, is refused.
constexpr int max_attempts = 100;
constexpr int min_attempts = 4;
constexpr uint64_t max_wasted_bytes = 64 << 20;
/// A file that has grown may also have been rewritten, so it is first tried in a quiet moment.
constexpr int attempts_without_growth = 2;

Xattrs xattrs_of(int fd) {
    std::string names(std::max<ssize_t>(flistxattr(fd, nullptr, 0), 0), '\0');
    if (!names.empty()) {
        names.resize(std::max<ssize_t>(flistxattr(fd, names.data(), names.size()), 0));
    }
    Xattrs xattrs;
    for (const std::string& name : split(names, '\0')) {
        std::string value(XATTR_SIZE_MAX, '\0');
        const ssize_t size = fgetxattr(fd, name.c_str(), value.data(), value.size());
        if (size >= 0) {
            xattrs.emplace_back(name, value.substr(0, size));
        }
    }
    return xattrs;
}

class DirectoryWalk {
public:
    DirectoryWalk(Snapshot& snapshot, const std::vector<std::string>& left_out,
                  const std::map<std::string, std::string>& replaced, int out_fd, size_t block_size)
        : snapshot_(snapshot), replaced_(replaced), block_size_(block_size) {
        for (const std::string& path : left_out) {
            left_out_.insert(normalise_path(path));
        }
        fstat(out_fd, &output_);
    }

    void add_root(const std::string& root) {
        const Fd directory = open_file(root, O_RDONLY | O_DIRECTORY);
        add(directory.get(), ".", "");
    }

private:
    /// An empty Fd if the file has gone, or has become a link or a socket.
    static Fd open_at(int parent, const std::string& name, const std::string& path) {
        Fd fd(openat(parent, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
        if (!fd && errno != ENOENT && errno != ELOOP && errno != ENXIO) {
            throw SystemError("cannot read " + quote("/" + path));
        }
        return fd;
    }

    static std::vector<std::string> sorted_names(int directory, const std::string& path) {
        Fd copy(fcntl(directory, F_DUPFD_CLOEXEC, 0));
        const std::unique_ptr<DIR, int (*)(DIR*)> listing(fdopendir(copy.get()), closedir);
        std::vector<std::string> names;
        if (listing) {
            copy.release();
            for (const dirent* entry; errno = 0, (entry = readdir(listing.get())) != nullptr;) {
                const std::string_view name = entry->d_name;
                if (name != "." && name != "..") {
                    names.emplace_back(name);
                }
            }
        }
        if (errno != 0 && errno != ENOENT) {
            throw SystemError("cannot list " + quote("/" + path));
        }
        std::sort(names.begin(), names.end());
        return names;
    }

    void add(int parent, const std::string& name, const std::string& path) {
        uint64_t wasted = 0;
        for (int attempt = 0;
             attempt < min_attempts || (attempt < max_attempts && wasted < max_wasted_bytes);
             ++attempt) {
            Header header{.path = path};
            if (try_to_add(parent, name, header, attempt >= attempts_without_growth)) {
                return;
            }
            wasted += header.size;
        }
        throw Error(quote("/" + path) + " kept changing while it was being saved",
                    "pause or stop the program that writes it, and save again");
    }

    /// False if it changed meanwhile.
    bool try_to_add(int parent, const std::string& name, Header& header, bool may_grow) {
        // Device numbers cannot tell mounts apart: an overlay has several, and a bind has its
        // source's.
        struct statx status {};
        if (statx(parent, name.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BASIC_STATS,
                  &status) != 0) {
            if (errno == ENOENT) {
                return true;
            }
            throw SystemError("cannot examine " + quote("/" + header.path));
        }
        const dev_t device = makedev(status.stx_dev_major, status.stx_dev_minor);
        if (device == output_.st_dev && status.stx_ino == output_.st_ino) {
            return true;
        }
        header.mtime = status.stx_mtime.tv_sec;
        header.mode = status.stx_mode;
        if (!header.path.empty() && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
            header.kind = S_ISDIR(status.stx_mode) ? Kind::directory : Kind::file;
            snapshot_.add(header, Location(), std::nullopt);
            return true;
        }
        if (S_ISDIR(status.stx_mode) || S_ISREG(status.stx_mode)) {
            const Fd fd = open_at(parent, name, header.path);
            return fd && try_to_add_open(fd.get(), header, may_grow);
        }
        if (S_ISLNK(status.stx_mode)) {
            header.link.resize(PATH_MAX);
            const ssize_t size = readlinkat(parent, name.c_str(), header.link.data(), PATH_MAX);
            if (size < 0 && errno != ENOENT && errno != EINVAL) {
                throw SystemError("cannot read the link " + quote("/" + header.path));
            }
            if (size < 0) {
                return false;
            }
            header.link.resize(size);
        } else if (!S_ISFIFO(status.stx_mode)) {
            return true;
        }
        header.kind = S_ISLNK(status.stx_mode) ? Kind::symlink : Kind::fifo;
        snapshot_.add(header, Location(),
                      id_of(status.stx_nlink, device, status.stx_ino,
                            {status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec}));
        return true;
    }

    /// Everything is taken from the descriptor, as the name may mean another file by now.
    bool try_to_add_open(int fd, Header& header, bool may_grow) {
        const std::string name = quote("/" + header.path);
        struct stat status = examine(fd, name);
        header.mtime = status.st_mtime;
        header.mode = status.st_mode;
        header.xattrs = xattrs_of(fd);
        if (S_ISDIR(status.st_mode)) {
            header.kind = Kind::directory;
            snapshot_.add(header, Location(), std::nullopt);
            add_children(fd, header.path);
            return true;
        }
        if (!S_ISREG(status.st_mode)) {
            return false;
        }
        const auto id = id_of(status.st_nlink, status.st_dev, status.st_ino, status.st_mtim);
        Fd replacement;
        if (const auto other = replaced_.find("/" + header.path); other != replaced_.end()) {
            replacement = make_memory_file(other->second);
            fd = replacement.get();
            status = examine(fd, name);
        }
        header.size = status.st_size;
        const auto location = snapshot_.has(id) ? Location()
                                                : store_one_version(snapshot_, header, fd, status,
                                                                    block_size_, may_grow);
        if (location) {
            snapshot_.add(header, *location, id);
        }
        return location.has_value();
    }

    void add_children(int directory, const std::string& path) {
        for (const std::string& child : sorted_names(directory, path)) {
            const std::string child_path = normalise_path(fmt::format("{}/{}", path, child));
            if (!left_out_.contains(child_path)) {
                add(directory, child, child_path);
            }
        }
    }

    /// With the time, because a deleted file's number may go to a new one.
    static std::optional<Snapshot::FileId> id_of(nlink_t links, dev_t device, ino_t inode,
                                                 timespec modified) {
        if (links < 2) {
            return std::nullopt;
        }
        return Snapshot::FileId{device, inode, static_cast<uint64_t>(modified.tv_sec),
                                static_cast<uint64_t>(modified.tv_nsec)};
    }

    Snapshot& snapshot_;
    const std::map<std::string, std::string>& replaced_;
    const size_t block_size_;
    std::set<std::string> left_out_;
    struct stat output_ {};
};

}  // namespace

ConvertResult convert_directory(const std::string& root, const ImageConfig& config, int out_fd,
                                const ConvertSettings& settings,
                                const std::vector<std::string>& left_out,
                                const std::map<std::string, std::string>& replaced) {
    Snapshot snapshot(out_fd, settings, [] {});
    DirectoryWalk(snapshot, left_out, replaced, out_fd, settings.block_size).add_root(root);
    return snapshot.finish(image_config_json(config));
}

}  // namespace brolga::parallax

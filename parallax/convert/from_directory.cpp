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

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/convert/file_io.hpp"
#include "parallax/convert/image_file.hpp"
#include "parallax/convert/snapshot.hpp"

// An image of a directory that may be in use.
namespace brolga::parallax {

namespace {

/// A file that may be in use. If it shrinks meanwhile, zeros make up its length.
class LiveFile final : public Content {
public:
    LiveFile(int fd, std::string_view path, bool has_holes)
        : fd_(fd), path_(path), has_holes_(has_holes) {}

    void read(char* buffer, size_t size) override {
        const size_t count = read_up_to(fd_, offset_, buffer, size, path_);
        if (count < size && !std::exchange(shrank_, true)) {
            log::warn(quote(path_) + " shrank while it was being saved");
        }
        std::fill(buffer + count, buffer + size, '\0');
        offset_ += size;
    }

    bool skip_hole(size_t size) override {
        if (!has_holes_) {
            return false;
        }
        const off_t data = lseek(fd_, static_cast<off_t>(offset_), SEEK_DATA);
        const bool is_hole =
            data < 0 ? errno == ENXIO : static_cast<uint64_t>(data) >= offset_ + size;
        offset_ += is_hole ? size : 0;
        return is_hole;
    }

private:
    int fd_;
    std::string_view path_;
    bool has_holes_;
    bool shrank_ = false;
    uint64_t offset_ = 0;
};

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
                  const std::map<std::string, std::string>& replaced, int out_fd)
        : snapshot_(snapshot), replaced_(replaced) {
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
    /// An empty Fd if the file has gone.
    static Fd open_at(int parent, const std::string& name, const std::string& path, int flags) {
        Fd fd(openat(parent, name.c_str(), flags | O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
        if (!fd && errno != ENOENT) {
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
        // Device numbers cannot tell mounts apart: an overlay has several, and a bind has its
        // source's.
        struct statx status {};
        if (statx(parent, name.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BASIC_STATS,
                  &status) != 0) {
            if (errno == ENOENT) {
                return;
            }
            throw SystemError("cannot examine " + quote("/" + path));
        }
        const Snapshot::FileId id{makedev(status.stx_dev_major, status.stx_dev_minor),
                                  status.stx_ino};
        if (id == Snapshot::FileId(output_.st_dev, output_.st_ino)) {
            return;
        }
        const bool is_mount = !path.empty() && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
        Header header{.path = path, .mtime = status.stx_mtime.tv_sec, .mode = status.stx_mode};
        Fd fd;
        if (is_mount) {
            header.kind = S_ISDIR(status.stx_mode) ? Kind::directory : Kind::file;
        } else if (S_ISDIR(status.stx_mode) || S_ISREG(status.stx_mode)) {
            header.kind = S_ISDIR(status.stx_mode) ? Kind::directory : Kind::file;
            header.size = status.stx_size;
            fd = open_at(parent, name, path, S_ISDIR(status.stx_mode) ? O_DIRECTORY : 0);
            if (!fd) {
                return;
            }
            header.xattrs = xattrs_of(fd.get());
            if (const auto other = replaced_.find("/" + path); other != replaced_.end()) {
                fd = make_memory_file();
                write_all(fd.get(), other->second, quote(other->first));
                lseek(fd.get(), 0, SEEK_SET);
                header.size = other->second.size();
            }
        } else if (S_ISLNK(status.stx_mode)) {
            header.kind = Kind::symlink;
            header.link.resize(PATH_MAX);
            const ssize_t size = readlinkat(parent, name.c_str(), header.link.data(), PATH_MAX);
            if (size < 0) {
                throw SystemError("cannot read the link " + quote("/" + path));
            }
            header.link.resize(size);
        } else if (S_ISFIFO(status.stx_mode)) {
            header.kind = Kind::fifo;
        } else {
            return;
        }
        LiveFile content(fd.get(), path, status.stx_blocks * 512 < status.stx_size);
        const bool has_links = status.stx_nlink > 1 && !is_mount;
        snapshot_.add(header, content, has_links ? std::optional(id) : std::nullopt);
        if (header.kind == Kind::directory && fd) {
            for (const std::string& child : sorted_names(fd.get(), path)) {
                const std::string child_path = normalise_path(fmt::format("{}/{}", path, child));
                if (!left_out_.contains(child_path)) {
                    add(fd.get(), child, child_path);
                }
            }
        }
    }

    Snapshot& snapshot_;
    const std::map<std::string, std::string>& replaced_;
    std::set<std::string> left_out_;
    struct stat output_ {};
};

}  // namespace

ConvertResult convert_directory(const std::string& root, const ImageConfig& config, int out_fd,
                                const ConvertSettings& settings,
                                const std::vector<std::string>& left_out,
                                const std::map<std::string, std::string>& replaced) {
    Snapshot snapshot(out_fd, settings, [] {});
    DirectoryWalk(snapshot, left_out, replaced, out_fd).add_root(root);
    return snapshot.finish(config);
}

}  // namespace brolga::parallax

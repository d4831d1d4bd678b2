#include "runtime/builder/workspace.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/statfs.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "runtime/builder/isolation.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;

/// Network filesystems cannot hold the upper layer of an overlay.
bool suits_podman(const std::string& directory) {
    // NFS, Lustre, GPFS, BeeGFS, Ceph, PanFS and SMB.
    constexpr std::array<unsigned long, 7> shared{0x6969,     0x0BD00BD0, 0x47504653, 0x19830326,
                                                  0x00C36400, 0xAAD7AAEA, 0xFE534D42};
    struct statfs filesystem {};
    return access(directory.c_str(), W_OK) == 0 && statfs(directory.c_str(), &filesystem) == 0 &&
           std::count(shared.begin(), shared.end(), filesystem.f_type) == 0;
}

std::string choose_path(const std::string& chosen, const Variables& variables) {
    using List = std::vector<std::string>;
    const List candidates =
        chosen.empty() ? List{value_or(variables, "TMPDIR", "/var/tmp"), "/var/tmp", "/tmp"}
                       : List{chosen};
    const auto parent = std::find_if(candidates.begin(), candidates.end(), suits_podman);
    if (parent == candidates.end()) {
        throw Error(quote(candidates[0]) + " is not a writable directory on this node's own disk",
                    "name one with --storage");
    }
    return fs::canonical(*parent) / fmt::format("brolga-build-{}", geteuid());
}

Fd open_own_directory(const std::string& path) {
    if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
        throw SystemError("cannot make the directory " + quote(path));
    }
    Fd directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    if (fstat(directory.get(), &status) != 0 || status.st_uid != geteuid() ||
        (status.st_mode & 077) != 0) {
        throw Error(quote(path) + " is not a directory of yours alone",
                    "remove it, or name another place with --storage");
    }
    return directory;
}

bool is_unlinked(int fd) {
    struct stat status {};
    return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

}  // namespace

// Each build holds a shared lock on the directory. Whoever removes things needs an exclusive one.
Workspace::Workspace(const std::string& parent, const Variables& variables)
    : path_(choose_path(parent, variables)), directory_(open_own_directory(path_)) {}

Workspace::~Workspace() {
    std::error_code ignored;
    // Otherwise the empty directory tells the next build to tidy up.
    if (!scratch_.empty() && fs::remove_all(scratch_, ignored) > 0 && !is_tidy_) {
        fs::create_directory(scratch_, ignored);
    }
}

bool Workspace::lock(int operation) const {
    return TEMP_FAILURE_RETRY(flock(directory_.get(), operation)) == 0;
}

void Workspace::remove_remains() const {
    fs::remove_all(path_ + "/builds");
    for (const std::string& name : parallax::list_directory(podman_temporary())) {
        if (!name.starts_with("buildah-cache")) {
            fs::remove_all(podman_temporary() + "/" + name);
        }
    }
}

void Workspace::begin(const std::function<void()>& remove_containers) {
    if (lock(LOCK_EX | LOCK_NB) && !parallax::list_directory(path_ + "/builds").empty()) {
        log::debug("removing what an interrupted build left in " + path_);
        run_isolated([&] {
            remove_containers();
            remove_remains();
        });
    }
    while (lock(LOCK_SH) && is_unlinked(directory_.get())) {
        directory_ = open_own_directory(path_);
    }
    scratch_ = path_ + "/builds/" + random_token();
    fs::create_directories(scratch_);
    fs::create_directory(podman_temporary());
    fs::create_directory(notes());
}

void Workspace::remove() {
    if (!lock(LOCK_EX | LOCK_NB)) {
        log::warn(quote(path_) + " is not deleted, because another build is using it");
        return;
    }
    // A layer may have directories that even their owner cannot enter, except as root.
    run_isolated([&] {
        std::error_code failure;
        fs::remove_all(path_, failure);
        if (failure) {
            log::warn(fmt::format("cannot delete {}: {}; try \"podman unshare rm -rf {}\"",
                                  quote(path_), failure.message(), path_));
        }
    });
    scratch_.clear();
}

}  // namespace brolga::runtime

#include "runtime/device_directory.hpp"

#include <sys/mount.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;

/// All of the host's /dev, within the copy.
constexpr const char* whole = ".host";

void bind(const fs::path& source, const fs::path& target) {
    // A device may be removed at any time.
    if (mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr) != 0 &&
        errno != ENOENT) {
        throw SystemError("cannot give the container " + quote(source.string()));
    }
}

/// By its mode. What a device cgroup denies with EPERM, another task may be allowed.
bool is_closed(const fs::path& device) {
    return access(device.c_str(), R_OK) != 0 && errno == EACCES &&
           access(device.c_str(), W_OK) != 0 && errno == EACCES;
}

void copy_entries(const fs::path& host, const fs::path& copy,
                  const std::vector<std::string>& changed) {
    std::error_code gone;
    for (const fs::directory_entry& entry : fs::directory_iterator(host, gone)) {
        const fs::path& source = entry.path();
        const fs::path target = copy / source.filename();
        if (entry.is_symlink(gone)) {
            fs::copy_symlink(source, target, gone);
        } else if (entry.is_directory(gone)) {
            fs::create_directory(target);
            const bool changes = std::any_of(changed.begin(), changed.end(), [&](const auto& path) {
                return is_within(path, source.string());
            });
            // The host's processes share what is made in /dev/shm.
            const bool is_own = changes && source != "/dev/shm" && source != "/dev/pts";
            is_own ? copy_entries(source, target, changed) : bind(source, target);
        } else if (source == "/dev/ptmx" || is_closed(source)) {
            // ptmx works only beside its pts. The closed ones are most, and a link is cheaper.
            fs::create_symlink(fs::path("/dev") / whole / source.lexically_relative("/dev"),
                               target);
        } else {
            write_file(target, "");
            bind(source, target);
        }
    }
}

}  // namespace

void make_device_directory(const std::string& path, const std::vector<std::string>& changed) {
    // Podman would pass the private directory's "nodev" on.
    if (mount("brolga", path.c_str(), "tmpfs", MS_NOSUID, "mode=755") != 0) {
        throw SystemError("cannot make the container's /dev");
    }
    fs::create_directory(fs::path(path) / whole);
    bind("/dev", fs::path(path) / whole);
    copy_entries("/dev", path, changed);
}

}  // namespace brolga::runtime

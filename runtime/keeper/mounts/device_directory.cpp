#include "runtime/keeper/mounts/device_directory.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;

/// Where all of the host's /dev is.
const fs::path whole = "/dev/.host";

/// By its mode. What a device cgroup denies with EPERM, another task may be allowed.
bool is_closed(const fs::path& device) {
    return access(device.c_str(), R_OK) != 0 && errno == EACCES &&
           access(device.c_str(), W_OK) != 0 && errno == EACCES;
}

void copy_entries(const fs::path& host, const fs::path& copy,
                  const std::vector<std::string>& changed, std::vector<Binding>& bindings) {
    fs::create_directory(copy);
    std::error_code gone;
    for (const fs::directory_entry& entry : fs::directory_iterator(host, gone)) {
        const fs::path& source = entry.path();
        const fs::path target = copy / source.filename();
        const auto is_below = [&](const std::string& path) {
            return is_within(path, source.native());
        };
        if (entry.is_symlink(gone)) {
            fs::copy_symlink(source, target, gone);
        } else if (source == "/dev/ptmx") {
            // It works only beside its pts.
            fs::create_symlink(whole / "ptmx", target);
        } else if (entry.is_directory(gone) && source != "/dev/shm" && source != "/dev/pts" &&
                   std::any_of(changed.begin(), changed.end(), is_below)) {
            copy_entries(source, target, changed, bindings);
        } else if (entry.is_directory(gone) || !is_closed(source)) {
            bindings.push_back({source, source});
        }
    }
}

}  // namespace

std::vector<Binding> make_device_directory(const std::string& path,
                                           const std::vector<std::string>& changed) {
    std::vector<Binding> bindings{{"/dev", whole}};
    copy_entries("/dev", path, changed, bindings);
    return bindings;
}

}  // namespace brolga::runtime

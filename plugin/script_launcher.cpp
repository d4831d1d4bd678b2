#include "plugin/script_launcher.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/fd.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "plugin/spank.hpp"

namespace brolga::plugin::node {

namespace {

/// One build serves all maintenance releases, so the affected ones cannot be told apart here.
constexpr bool may_use_launcher = SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(24, 11, 0) &&
                                  SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(25, 11, 0);

bool is_handle_to(int fd, const struct stat& program) {
    struct stat status {};
    return fstat(fd, &status) == 0 && (fcntl(fd, F_GETFL) & O_PATH) != 0 &&
           status.st_dev == program.st_dev && status.st_ino == program.st_ino;
}

}  // namespace

void replace_script_launcher() {
    struct stat slurmstepd {};
    if (!may_use_launcher || stat("/proc/self/exe", &slurmstepd) != 0) {
        return;
    }
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        const int fd = parse_number<int>(entry.path().filename().string()).value_or(-1);
        if (is_handle_to(fd, slurmstepd)) {
            const Fd guest = open_file(installed_path("libexec/brolga/brolga-guest"), O_PATH);
            dup3(guest.get(), fd, O_CLOEXEC);
        }
    }
}

}  // namespace brolga::plugin::node

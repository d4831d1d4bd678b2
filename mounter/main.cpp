// brolga-mounter JOB-DIRECTORY PLUGSTACK-ARGUMENT...
//
// Run by spank_brolga_mount.so, as root, for one connection on standard input. It is not setuid.

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/mount_point.hpp"
#include "join/mount_request.hpp"
#include "join/protocol.hpp"
#include "mounter/image_mount.hpp"
#include "mounter/loop_device.hpp"
#include "mounter/site_file.hpp"

namespace {

using namespace brolga;
using namespace brolga::mounter;
namespace fs = std::filesystem;

constexpr long most_images_per_job = 64;

join::MountRequest receive_request() {
    join::MountRequest request;
    if (recv(STDIN_FILENO, &request, sizeof request, MSG_WAITALL) != sizeof request) {
        throw Error("the request is incomplete");
    }
    return request;
}

/// The job keeps the mount until its epilog, so that its later steps find the pages cached.
void mount_for_job(int file, const std::string& file_name, const fs::path& target,
                   const Caller& caller) {
    const fs::path images = target.parent_path();
    mkdir(images.c_str(), 0700);
    const Fd lock = open_file(images, O_RDONLY | O_DIRECTORY);
    flock(lock.get(), LOCK_EX);
    if (is_mount_point(target)) {
        return;
    }
    if (std::distance(fs::directory_iterator(images), {}) >= most_images_per_job) {
        throw Error(fmt::format("the job has {} images mounted already", most_images_per_job));
    }
    fs::create_directory(target);
    mount_squashfs(loop_device_for(file, file_name).path, target, caller);
}

Fd serve(const std::string& job_directory, const SiteStores& stores) {
    const Caller caller = caller_on(STDIN_FILENO);
    const join::MountRequest request = receive_request();
    const std::string digest = fmt::format("{:02x}", fmt::join(request.digest, ""));
    const std::string name = fmt::format("{:02x}.sqsh", fmt::join(request.generation, ""));

    Fd file;
    with_file_rights_of(caller, [&] {
        file = open_site_file(stores, fmt::format("brolga-v1/images/{}/{}", digest, name));
    });
    const std::string target =
        fmt::format("{}/images/{}-{}-{}-{}", job_directory, caller.uid, caller.gid, digest, name);
    mount_for_job(file.get(), name, target, caller);
    file.reset();
    return hand_over(target, caller);
}

}  // namespace

int main(int argc, char** argv) {
    return guarded_main([&] {
        if (argc < 2 || getuid() != 0) {
            throw UsageError("only Brolga's mount plugin runs this program");
        }
        try {
            // At times slurmstepd has the user's effective ids, and we may have been started then.
            if (setresuid(0, 0, 0) != 0 || setresgid(0, 0, 0) != 0) {
                throw SystemError("cannot regain root");
            }
            const Fd mount = serve(argv[1], parse_site_stores({argv + 2, argv + argc}));
            return wire::send(STDIN_FILENO, {"mounted"}, {mount.get()}) ? 0 : 1;
        } catch (const std::exception& error) {
            wire::send(STDIN_FILENO, join::failure(error));
            throw;
        }
    });
}

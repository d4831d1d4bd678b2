#include "runtime/keeper/mounts/kernel_mount.hpp"

#include <fcntl.h>
#include <linux/mount.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "join/mount_request.hpp"
#include "parallax/squashfs/thin.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;

void decode_hex(const std::string& text, std::span<uint8_t> bytes) {
    for (size_t index = 0; index < bytes.size(); ++index) {
        bytes[index] = parse_number<uint8_t>(text.substr(index * 2, 2), 16).value_or(0);
    }
}

bool is_in_site_store(const fs::path& file, const edf::Site& site) {
    const std::vector<std::string>& stores = site.images.site_stores;
    return std::any_of(stores.begin(), stores.end(), [&](const std::string& store) {
        return is_within(file.lexically_normal().native(),
                         (fs::path(store) / "brolga-v1").lexically_normal().native());
    });
}

void attach(int connection, const fs::path& file, const std::string& target, Deadline deadline) {
    join::MountRequest request;
    decode_hex(file.parent_path().filename(), request.digest);
    decode_hex(file.stem(), request.generation);
    // If this fails, the mounter has given up already, and its answer says why.
    send(connection, &request, sizeof request, MSG_NOSIGNAL);
    const auto answer = wire::receive(connection, deadline);
    if (!answer) {
        throw Error("brolga-mounter did not answer");
    }
    join::check_answer(answer->words);
    if (syscall(SYS_move_mount, answer->fds.at(0).get(), "", AT_FDCWD, target.c_str(),
                MOVE_MOUNT_F_EMPTY_PATH) != 0) {
        throw SystemError("cannot attach the mount");
    }
}

}  // namespace

bool mount_through_kernel(const parallax::Image& image, const std::string& target,
                          const join::Step& step, const edf::Site& site) {
    if (step.job == 0 || image.digest.empty() || !is_in_site_store(image.path, site) ||
        parallax::is_thin_file(image.path)) {
        return false;
    }
    const Fd connection = wire::connect_to(join::mounter_address(step.job, step.step));
    if (!connection) {
        return false;
    }
    try {
        // Half of the time is left for FUSE.
        attach(connection.get(), image.path, target, Deadline::after(site.timeouts.start / 2));
    } catch (const std::exception& error) {
        log::debug(std::string("no kernel mount: ") + error.what());
        return false;
    }
    log::debug("the kernel mounts " + image.path);
    return true;
}

}  // namespace brolga::runtime

#include "runtime/keeper/mounts/filesystems.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/fuse_mount.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/mount_point.hpp"
#include "base/text.hpp"
#include "join/ending.hpp"
#include "parallax/fuse/command.hpp"

namespace brolga::runtime {

namespace {

/// The kernel's overlay marks directories with these. tmpfs has them only from Linux 6.6.
bool has_user_attributes(const std::string& directory) {
    return setxattr(directory.c_str(), "user.brolga", "", 0, 0) == 0;
}

/// What a server said as it failed. Our own speaks as we do, and its hint would be a second one.
std::string complaint(const std::string& program, int output) {
    constexpr std::string_view label = "error: ";
    const std::string said(trim(read_tail(output, 2000)));
    return said.starts_with(label) ? said.substr(label.size(), said.find('\n') - label.size())
                                   : program + ": " + said;
}

std::string overlay_options(const ContainerPaths& paths) {
    return fmt::format("lowerdir={},upperdir={},workdir={}", paths.image, paths.upper, paths.work);
}

}  // namespace

bool mount_kernel_overlay(const ContainerPaths& paths) {
    // The layer is thrown away, so it need never be synced.
    const std::string options = overlay_options(paths) + ",userxattr,volatile";
    return has_user_attributes(paths.work) &&
           mount("overlay", paths.root.c_str(), "overlay", 0, options.c_str()) == 0;
}

Command Filesystems::server_command(std::vector<std::string> argv, const std::string& subject,
                                    int output) const {
    // A self-contained installation brings its own.
    const auto found = find_program(argv[0], installed_path("libexec/brolga:").append(system_path));
    if (!found) {
        throw Error(fmt::format("cannot mount {}: {} is not installed", subject, quote(argv[0])),
                    "an admin must install it; \"brolga doctor\" checks a node");
    }
    argv[0] = *found;
    // Signals that Slurm sends to a whole step must not take its files away.
    return {.argv = std::move(argv),
            .fds = {{1, shows_damage_ ? STDERR_FILENO : output}, {2, output}},
            .directory = "/",
            .die_with_parent = true,
            .prepare = block_signals};
}

void Filesystems::serve_overlay(const ContainerPaths& paths) {
    const std::string program = "fuse-overlayfs";
    const std::string subject = "the writable layer";
    const Fd output = make_memory_file();
    // Its own mount would have `allow_other`, and the supervisor could not see the container's
    // root.
    Command command = server_command({program, "-f", "-o", overlay_options(paths), "/dev/fd/3"},
                                     subject, output.get());
    Fd device = mount_fuse(program, paths.root, MS_NOATIME, ",default_permissions");
    command.fds[3] = device.get();
    log::debug(shell_words(command.argv));
    Process process = spawn(command);
    device.reset();
    // Returns when the server answers or has ended.
    if (struct statfs status{}; statfs(paths.root.c_str(), &status) != 0) {
        throw Error(fmt::format("cannot mount {}: {}", subject, complaint(program, output.get())),
                    "\"brolga doctor\" checks a node");
    }
    servers_.push_back({std::move(process), subject});
}

void Filesystems::serve(std::vector<std::string> argv, const std::string& target,
                        const std::string& subject, const ServerAssignment* assignment) {
    const std::string program = argv[0];
    const Fd output = make_memory_file();
    const Fd mounts = open_file("/proc/self/mounts", O_RDONLY);
    Command command = server_command(std::move(argv), subject, output.get());
    if (assignment != nullptr) {
        assignment->add_to(command);
    }
    log::debug(shell_words(command.argv));
    Process process = spawn(command);
    const Deadline deadline = Deadline::after(site_.timeouts.start);
    while (!is_mount_point(target)) {
        std::array<pollfd, 2> watched{{{mounts.get(), POLLPRI, 0}, {process.fd(), POLLIN, 0}}};
        const int events = poll(watched.data(), watched.size(), deadline.poll_timeout());
        if (process.wait(Deadline::after({})) && process.fatal_signal() != 0) {
            throw join::unexpected_end("the FUSE process for " + subject, process);
        }
        if (events == 0 || watched[1].revents != 0) {
            throw Error(
                fmt::format("cannot mount {}: {}", subject, complaint(program, output.get())),
                access("/dev/fuse", R_OK | W_OK) != 0
                    ? "an admin must give users access to /dev/fuse"
                    : "the file may be damaged: \"brolga verify\" checks a store");
        }
    }
    servers_.push_back({std::move(process), subject});
}

void Filesystems::mount_image(const parallax::Image& image, const std::string& target,
                              ServerAssignment* assignment) {
    std::filesystem::create_directories(target);
    const auto command = parallax::fuse::mount_command(site_.runtime.squashfuse, image, target);
    assignment = parallax::fuse::is_own_server(command) ? assignment : nullptr;
    serve(command, target, quote(image.name), assignment);
    if (assignment != nullptr) {
        assignment->hand_to_supervisor(image);
    }
}

void Filesystems::mount_root(const parallax::Image& image, const ContainerPaths& paths,
                             ServerAssignment* assignment) {
    for (const std::string& path : {paths.root, paths.upper, paths.work}) {
        std::filesystem::create_directories(path);
    }
    mount_image(image, paths.image, assignment);

    if (!mount_kernel_overlay(paths)) {
        serve_overlay(paths);
    }
}

}  // namespace brolga::runtime

// Podman's mount_program for the view of the stores: "-o lowerdir=...,upperdir=...,... TARGET".
// It runs in Podman's user and mount namespaces.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <unistd.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/fuse/command.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/podman/view.hpp"
#include "parallax/store/acquired_image.hpp"
#include "parallax/store/image_use.hpp"

namespace brolga::parallax {
namespace {

using namespace std::chrono_literals;

constexpr int ready_fd = 3;

/// The fields are the store, the digest, the FUSE program, and the file if it is in a Parallax
/// store.
AcquiredImage use_image(const std::vector<std::string>& fields) {
    if (fields.size() > 3) {
        return {open_image_file(fields[3])};
    }
    const auto store = Store::open(fields.at(0), {});
    const auto record = store ? store->image(fields.at(1)) : std::nullopt;
    const auto use = store && record ? ImageUse::begin({*store, *record}, {}) : nullptr;
    if (!store || !record || !use) {
        throw Error("the image " + fields.at(1) + " is no longer in " + quote(fields.at(0)));
    }
    return {{.digest = record->digest, .path = store->image_file(*record)}, use};
}

/// The detached half: marks the image as in use for as long as the FUSE program serves it.
int serve(const std::string& description, const std::string& mount_point) {
    const std::vector<std::string> fields = split(read_file(description, 1 << 16), '\0');
    const AcquiredImage held = use_image(fields);
    const dev_t unmounted = status_of(mount_point).value().st_dev;
    Process server = spawn({.argv = fuse::mount_command(fields.at(2), held.image, mount_point),
                            .env = current_variables(),
                            .fds = {{STDERR_FILENO, STDERR_FILENO}}});
    // The FUSE program has no way to say that it is ready.
    while (status_of(mount_point).value().st_dev == unmounted) {
        if (server.wait(Deadline::after(5ms))) {
            return 1;
        }
    }
    write_all(ready_fd, "ready", "a pipe");
    close(ready_fd);
    while (!server.wait(Deadline::after(1h))) {
        held.renew();
    }
    return 0;
}

void mount_image(const std::string& description, const std::string& mount_point) {
    Pipe ready = make_pipe();
    // Podman waits until its own stderr is closed, so the server must not have that.
    const Fd messages = make_memory_file();
    spawn_detached({.argv = {installed_path("libexec/brolga/brolga-podman-mount"), "--serve",
                             description, mount_point},
                    .env = current_variables(),
                    .fds = {{STDERR_FILENO, messages.get()}, {ready_fd, ready.write.get()}},
                    .directory = "/"});
    ready.write.reset();
    if (!wait_readable({ready.read.get()}, Deadline::after(60s)) ||
        read_all(ready.read.get(), 100, "a pipe").empty()) {
        throw Error(
            fmt::format("cannot mount the image: {}", trim(read_tail(messages.get(), 2000))));
    }
}

void mount_overlay(const std::vector<std::string>& options, const std::string& target) {
    // The kernel's overlay is faster, but knows none of fuse-overlayfs's own options.
    std::vector<std::string> plain = options;
    std::erase(plain, "nodev");
    plain.emplace_back("userxattr");
    if (mount("overlay", target.c_str(), "overlay", MS_NODEV, joined(plain, ",").c_str()) == 0) {
        return;
    }
    const Output result = run({.argv = {"fuse-overlayfs", "-o", joined(options, ","), target},
                               .env = current_variables()},
                              Deadline::after(60s));
    if (result.status != 0) {
        throw Error(fmt::format("fuse-overlayfs failed: {}", trim(result.err)));
    }
}

int mount_container(const std::string& option_text, const std::string& target) {
    std::vector<std::string> options = split(option_text, ',');
    for (std::string& option : options) {
        if (!option.starts_with("lowerdir=")) {
            continue;
        }
        const size_t last = option.find(':') == std::string::npos ? 9 : option.rfind(':') + 1;
        // Depending on its release, Podman names the layer's directory or a link to that.
        const std::string description =
            std::filesystem::weakly_canonical(option.substr(last)).string() + podman_layer_suffix;
        if (!status_of(description)) {
            break;
        }
        const TemporaryDirectory lower(std::filesystem::path(target).parent_path());
        mount_image(description, lower.path());
        // Detached, the image lives exactly as long as the overlay that uses it.
        const std::shared_ptr<void> detach(
            nullptr, [&](void*) { umount2(lower.path().c_str(), MNT_DETACH); });
        option = option.substr(0, last) + lower.path();
        mount_overlay(options, target);
        return 0;
    }
    mount_overlay(options, target);
    return 0;
}

}  // namespace
}  // namespace brolga::parallax

int main(int argc, char** argv) {
    return brolga::guarded_main([&] {
        const std::vector<std::string> words(argv + 1, argv + argc);
        if (words.size() == 3 && words[0] == "--serve") {
            return brolga::parallax::serve(words[1], words[2]);
        }
        if (words.size() != 3 || words[0] != "-o") {
            throw brolga::UsageError("this program is for Podman to run", "use \"brolga podman\"");
        }
        return brolga::parallax::mount_container(words[1], words[2]);
    });
}

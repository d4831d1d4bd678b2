#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"
#include "edf/site.hpp"
#include "runtime/common/container.hpp"
#include "runtime/keeper/mounts/server_assignment.hpp"

namespace brolga::runtime {

/// A FUSE program, and what to call its filesystem if it dies.
struct FuseServer {
    Process process;
    std::string subject;
};

/// The kernel's overlay of the layer on the image. False where this kernel cannot give one.
bool mount_kernel_overlay(const ContainerPaths& paths);

/// The mounts of one container. For use after `isolate`; they end with this object.
class Filesystems {
public:
    explicit Filesystems(const edf::Site& site) : site_(site) {}

    /// Lets the servers keep our stderr, to say why a file cannot be read. Not for a container that
    /// outlasts the step, which cannot end while its stderr is open.
    void show_damage(bool shown) { shows_damage_ = shown; }

    /// Mounts a SquashFS on the new directory `target`, with every file the user's.
    void mount_image(const parallax::Image& image, const std::string& target,
                     ServerAssignment* assignment = nullptr);

    /// Mounts the image under a writable layer.
    void mount_root(const parallax::Image& image, const ContainerPaths& paths,
                    ServerAssignment* assignment = nullptr);

    std::vector<FuseServer>& servers() { return servers_; }

private:
    Command server_command(std::vector<std::string> argv, const std::string& subject,
                           int output) const;
    void serve_overlay(const ContainerPaths& paths);
    void serve(std::vector<std::string> argv, const std::string& target, const std::string& subject,
               const ServerAssignment* assignment);

    const edf::Site& site_;
    bool shows_damage_ = false;
    std::vector<FuseServer> servers_;
};

}  // namespace brolga::runtime

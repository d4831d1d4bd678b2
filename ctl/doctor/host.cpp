// What containers need from the node's kernel and programs, and the proof: starting one.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/layout.hpp"
#include "base/text.hpp"
#include "ctl/doctor/doctor.hpp"
#include "guest/guest.hpp"
#include "parallax/fuse/command.hpp"
#include "parallax/image_file/image_file.hpp"
#include "runtime/common/toml_text.hpp"
#include "runtime/keeper/mounts/filesystems.hpp"
#include "runtime/keeper/process/namespaces.hpp"
#include "runtime/supervisor/layer_directory.hpp"
#include "runtime/supervisor/local_disk.hpp"

namespace brolga::ctl::doctor {

namespace {

using namespace std::chrono_literals;
using Release = std::pair<int, int>;

constexpr Release oldest_kernel{5, 14};
constexpr Release oldest_podman{4, 3};
/// How the static program that the runtime puts in every container introduces itself.
constexpr std::string_view guest_greeting = "brolga-guest";

/// From text such as "podman version 4.3.1" or "5.14.0-427.el9".
Release release_in(const std::string& text) {
    const size_t start = std::min(text.find_first_of("0123456789"), text.size());
    const size_t end = text.find_first_not_of("0123456789.", start);
    const std::vector<std::string> parts = split(text.substr(start, end - start), '.');
    if (parts.size() < 2) {
        return {};
    }
    return {parse_number<int>(parts[0]).value_or(0), parse_number<int>(parts[1]).value_or(0)};
}

/// Empty if the kernel has no such file.
std::string kernel_says(const std::string& path) {
    const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 256> text{};
    return file && read(file.get(), text.data(), text.size() - 1) > 0
               ? std::string(trim(text.data()))
               : "";
}

std::string namespace_fix() {
    struct Switch {
        const char* name;
        const char* forbids;
        const char* allows;
    };
    for (const Switch& each : {Switch{"user/max_user_namespaces", "0", "15000"},
                               Switch{"user/max_mnt_namespaces", "0", "15000"},
                               Switch{"kernel/unprivileged_userns_clone", "0", "1"}}) {
        if (kernel_says(std::string("/proc/sys/") + each.name) == each.forbids) {
            return fmt::format("run \"sysctl {}={}\", and put that setting in /etc/sysctl.d",
                               joined(split(each.name, '/'), "."), each.allows);
        }
    }
    if (kernel_says("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" ||
        kernel_says("/proc/self/attr/apparmor/current").ends_with("(enforce)")) {
        return fmt::format(
            "AppArmor restricts them: copy {} to /etc/apparmor.d/brolga, and run "
            "\"apparmor_parser --replace /etc/apparmor.d/brolga\"",
            installed_path("share/brolga/apparmor.profile"));
    }
    return "no sysctl forbids them, so look for a seccomp filter, a security module or a chroot "
           "around this process";
}

/// With its upper layer in `layer`, or in memory if that is empty.
bool kernel_overlay_mounts(const std::string& layer) {
    Process trial = fork_process([&] {
        runtime::isolate();
        const std::string directory = runtime::make_private_directory();
        const std::string& parent = layer.empty() ? directory : layer;
        const runtime::ContainerPaths paths{.root = directory + "/root",
                                            .image = directory + "/lower",
                                            .upper = parent + "/upper",
                                            .work = parent + "/work"};
        for (const std::string& path : {paths.root, paths.image, paths.upper, paths.work}) {
            std::filesystem::create_directory(path);
        }
        return runtime::mount_kernel_overlay(paths) ? 0 : 1;
    });
    return trial.wait(Deadline::after(30s)) == 0;
}

/// What keeps the kernel's overlay from being used, with what to do about it.
Error overlay_obstacle(const std::string& setting, const std::string& layer) {
    const std::string fix =
        "set runtime.writable_dir to a directory of mode 1777 on a local ext4 or XFS disk";
    if (!runtime::kernel_has_users_overlay()) {
        return Error(
            "this kernel does not let users mount an overlay",
            fmt::format("use Linux {}.{} or later", oldest_kernel.first, oldest_kernel.second));
    }
    if (!layer.empty()) {
        return Error("the kernel's overlay cannot use " +
                         quote(std::filesystem::path(layer).parent_path().string()),
                     fix);
    }
    if (!runtime::overlay_needs_disk()) {
        return Error("the kernel's overlay does not mount", "run \"modprobe overlay\"");
    }
    std::string cause = "this kernel's overlay cannot be in memory";
    if (setting.empty()) {
        for (const char* parent : runtime::usual_layer_parents) {
            const std::string objection = runtime::objection_to_layers(parent);
            cause +=
                fmt::format("; {} {}", quote(parent), objection.empty() ? "is full" : objection);
        }
    }
    return Error(cause, fix);
}

void expect_guest(const std::string& what, const Command& command, const std::string& fix) {
    // The runtime's own time-outs, which explain themselves, come first.
    const Output output = run(command, Deadline::after(5min));
    if (output.status != 0 || output.out.find(guest_greeting) == std::string::npos) {
        throw complaint(what + " did not start", output, fix);
    }
}

}  // namespace

void check_kernel(Check& check) {
    utsname system{};
    uname(&system);
    if (release_in(system.release) < oldest_kernel) {
        check.warn(
            fmt::format("Linux {} is older than Brolga is written for", system.release),
            fmt::format("use Linux {}.{} or later", oldest_kernel.first, oldest_kernel.second));
    } else {
        check.pass(fmt::format("Linux {}", system.release));
    }
}

void check_user_namespaces(Check& check) {
    const Fd reason = make_memory_file();
    Process trial = fork_process([&] {
        try {
            runtime::isolate();
            runtime::make_private_directory();
            return 0;
        } catch (const Error& error) {
            write_all(reason.get(), error.what(), "a finding");
            return 1;
        }
    });
    if (trial.wait(Deadline::after(30s)) != 0) {
        throw Error(read_tail(reason.get(), 1000), namespace_fix());
    }
    check.pass("this user can make one, and mount in it");
}

void check_installation(Check& check) {
    for (const char* name : {"brolga-helper", "brolga-guest", "brolga-hook", "brolga-yaml"}) {
        const std::string path = installed_path(std::string("libexec/brolga/") + name);
        check.attempt([&] {
            if (access(path.c_str(), X_OK) != 0) {
                throw SystemError("cannot run " + quote(path), errno,
                                  "install Brolga again, readable by all users");
            }
        });
    }
    check.pass(fmt::format("Brolga {} at {}", version(), installed_path("bin/brolga")));
}

void check_fuse(Check& check, const edf::Site& site) {
    check.attempt([] {
        if (!Fd(open("/dev/fuse", O_RDWR | O_CLOEXEC))) {
            const int code = errno;
            throw SystemError("cannot open /dev/fuse", code,
                              code == EACCES  ? "run \"chmod 666 /dev/fuse\", and keep that mode "
                                                "with a udev rule"
                              : code == EPERM ? "allow the device 10:229 in the job's cgroup"
                                              : "run \"modprobe fuse\"");
        }
    });
    const auto squashfuse =
        find_program(parallax::fuse::server_program(site.runtime.squashfuse), system_path);
    if (!squashfuse) {
        throw Error(quote(site.runtime.squashfuse) + " is not installed",
                    "install it, or remove runtime.squashfuse from the configuration");
    }
    if (!squashfuse->ends_with("/brolga-fuse")) {
        check.warn(quote(*squashfuse) + " reads images more slowly than Brolga's own server",
                   "remove runtime.squashfuse from the configuration");
    }
    check.pass("/dev/fuse and " + *squashfuse);
}

void check_writable_layer(Check& check, const edf::Site& site) {
    const runtime::LayerDirectory layer(site.runtime.writable_dir);
    if (kernel_overlay_mounts(layer.path())) {
        const std::string parent = std::filesystem::path(layer.path()).parent_path();
        return check.pass("the kernel's overlay, in " + (parent.empty() ? "memory" : parent));
    }
    const Error obstacle = overlay_obstacle(site.runtime.writable_dir, layer.path());
    if (!find_program("fuse-overlayfs", installed_path("libexec/brolga:").append(system_path))) {
        throw Error(fmt::format("fuse-overlayfs is needed, but not installed: {}", obstacle.what()),
                    "install the package fuse-overlayfs, or " + obstacle.hint());
    }
    check.warn(fmt::format("fuse-overlayfs is used, which reads many files two to three times as "
                           "slowly: {}",
                           obstacle.what()),
               obstacle.hint());
}

void check_podman(Check& check, const edf::Site& site) {
    const auto podman = find_program(site.podman.path, system_path);
    if (!podman) {
        throw Error(quote(site.podman.path) + " is not installed",
                    "install the packages podman and crun, or set podman.path");
    }
    // With a home of its own, Podman neither reads the user's settings nor leaves anything there.
    const TemporaryDirectory home;
    const Output answer = run({.argv = {*podman, "--version"},
                               .env = {{"HOME", home.path()}, {"XDG_RUNTIME_DIR", home.path()}}},
                              Deadline::after(site.timeouts.start));
    if (answer.status != 0) {
        throw complaint(quote(*podman) + " does not run", answer, "install Podman again");
    }
    if (site.podman.runtime.empty() ? !find_program("crun", system_path)
                                    : site.podman.runtime.ends_with("runc")) {
        check.warn("Podman uses runc, which starts containers more slowly than crun",
                   "install crun, and leave podman.runtime unset");
    }
    const std::string description = fmt::format("{} at {}", trim(answer.out), *podman);
    if (release_in(answer.out) < oldest_podman) {
        check.warn(
            description + " is older than Brolga is written for",
            fmt::format("use Podman {}.{} or later", oldest_podman.first, oldest_podman.second));
    } else {
        check.pass(description);
    }
}

Probe::Probe(std::string image) : image_(std::move(image)) {
    if (image_.empty()) {
        // It can be empty, as the runtime supplies the program.
        const TemporaryDirectory root(directory_.path());
        image_ = directory_.path() + "/probe.sqsh";
        parallax::convert_directory(root.path(), {}, open_file(image_, O_RDWR | O_CREAT).get());
    }
}

std::string Probe::write_edf(const std::string& device) const {
    std::string path = directory_.path() + "/probe.toml";
    write_file(path, fmt::format("image = {}\nworkdir = \"/\"\ndevices = [{}]\n",
                                 runtime::toml_string(image_),
                                 device.empty() ? "" : runtime::toml_string(device)));
    return path;
}

void Probe::start(const std::string& site_directory, const std::string& device) const {
    Command command{
        .argv = {installed_path("bin/brolga"), "run", write_edf(device), "--", guest::program},
        .env = current_variables()};
    command.env["BROLGA_CONFIG_DIR"] = site_directory;
    if (device.empty()) {
        expect_guest("a container", command,
                     "look at [podman], [runtime] and [defaults] in the site's configuration; "
                     "\"brolga -v run\" shows each phase");
    } else {
        expect_guest("a container with " + quote(device), command,
                     "generate the CDI file again, in a cdiVersion that this Podman reads, and "
                     "remove any other in its directory that has the same devices");
    }
}

void Probe::start_step() const {
    Command command{
        .argv = {find_tool("srun"), "--overlap", "--nodes=1", "--ntasks=1", "--mpi=none",
                 "--chdir=/", "--" + environment_option() + "=" + write_edf({}), guest::program},
        .env = current_variables()};
    if (const std::string node = value_or(command.env, "SLURMD_NODENAME"); !node.empty()) {
        command.argv.insert(command.argv.begin() + 1, "--nodelist=" + node);
    }
    expect_guest("a step with a container", command,
                 "containers work here without Slurm, so see slurmd's log, and restart slurmd if "
                 "its configuration has changed");
}

}  // namespace brolga::ctl::doctor

#include "parallax/podman/build.hpp"

#include <fmt/core.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/import/admission.hpp"
#include "parallax/import/open_source.hpp"
#include "parallax/import/publish.hpp"
#include "parallax/import/source_image.hpp"
#include "parallax/store/given_names.hpp"

namespace brolga::parallax {

namespace {

using namespace std::chrono_literals;
using List = std::vector<std::string>;

/// Network filesystems know nothing of user namespaces, so they refuse a layer's owners.
bool suits_podman(const std::string& directory) {
    // NFS, Lustre, GPFS, BeeGFS, Ceph, PanFS and SMB.
    constexpr std::array<unsigned long, 7> shared{0x6969,     0x0BD00BD0, 0x47504653, 0x19830326,
                                                  0x00C36400, 0xAAD7AAEA, 0xFE534D42};
    struct statfs filesystem {};
    return access(directory.c_str(), W_OK) == 0 && statfs(directory.c_str(), &filesystem) == 0 &&
           std::count(shared.begin(), shared.end(), filesystem.f_type) == 0;
}

std::string make_workspace(const std::string& chosen, const Variables& variables) {
    const List candidates =
        chosen.empty() ? List{value_or(variables, "TMPDIR", "/var/tmp"), "/var/tmp", "/tmp"}
                       : List{chosen};
    const auto parent = std::find_if(candidates.begin(), candidates.end(), suits_podman);
    if (parent == candidates.end()) {
        throw Error(quote(candidates[0]) + " is not a writable directory on this node's own disk",
                    "name one with --storage");
    }
    std::string path =
        std::filesystem::canonical(*parent) / fmt::format("brolga-build-{}", geteuid());
    if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
        throw SystemError("cannot make the directory " + quote(path));
    }
    const auto status = status_of(path);
    if (!status || !S_ISDIR(status->st_mode) || status->st_uid != geteuid() ||
        (status->st_mode & 077) != 0) {
        throw Error(quote(path) + " is not a directory of yours alone",
                    "remove it, or name another place with --storage");
    }
    return path;
}

/// Podman with storage of its own, apart from the user's usual one in a shared home.
class Builder {
public:
    Builder(const std::string& storage, const Options& options)
        : options_(options),
          variables_(options.variables),
          workspace_(make_workspace(storage, variables_)) {
        // A job inherits the login node's, which does not exist here.
        if (access(value_or(variables_, "XDG_RUNTIME_DIR").c_str(), W_OK) != 0) {
            variables_.erase("XDG_RUNTIME_DIR");
        }
        variables_["TMPDIR"] = workspace_;
    }

    const std::string& workspace() const { return workspace_; }

    Output ask(const List& arguments, std::chrono::seconds limit,
               const std::string& home = {}) const {
        Command asking = command(arguments);
        if (!home.empty()) {
            asking.env["HOME"] = home;
        }
        Output output = run(asking, Deadline::after(limit));
        throw_if_interrupted();
        return output;
    }

    /// Its output goes to our stderr.
    int show(const List& arguments) const {
        Command shown = command(arguments);
        shown.fds = {{1, STDERR_FILENO}, {2, STDERR_FILENO}};
        Process podman = spawn(shown);
        std::optional<int> status;
        while (!(status = podman.wait(Deadline::after(200ms))) && !interrupted) {
        }
        if (!status) {
            podman.signal(SIGTERM);
            podman.wait(Deadline::after(10s));
        }
        throw_if_interrupted();
        return status.value_or(1);
    }

    /// Its files may belong to subordinate ids, which only Podman's namespace can remove.
    void remove_workspace() const {
        const Output removal = ask({"unshare", "rm", "-rf", "--", workspace_}, 3600s);
        // Podman makes its directories again as it ends.
        std::error_code failure;
        std::filesystem::remove_all(workspace_, failure);
        if (failure) {
            log::warn(fmt::format("cannot remove {}: {}", quote(workspace_), trim(removal.err)));
        }
    }

private:
    Command command(const List& arguments) const {
        // The store keeps no owners, so nothing is lost if a layer's cannot be set.
        // Podman locks its directory of networks even if it uses none, and the one that
        // containers.conf names may be read-only.
        Command command{.argv = {options_.podman, "--root=" + workspace_ + "/storage",
                                 "--runroot=" + workspace_ + "/run", "--storage-driver=overlay",
                                 "--storage-opt=overlay.ignore_chown_errors=true",
                                 "--storage-opt=overlay.skip_mount_home=true",
                                 "--network-config-dir=" + workspace_ + "/networks",
                                 "--cgroup-manager=cgroupfs", "--events-backend=none"},
                        .env = variables_,
                        .die_with_parent = true};
        command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
        log::debug(shell_words(command.argv));
        return command;
    }

    const Options& options_;
    Variables variables_;
    std::string workspace_;
};

/// What Podman lacks for giving a build more users than root; empty if it lacks nothing. Podman is
/// asked, as the ids may come from a directory service.
std::string missing_for_ids(const Builder& builder, const Variables& variables) {
    const std::string user = user_name(geteuid());
    const auto maps = [&](const char* file) {
        const Output map = builder.ask({"unshare", "cat", file}, 60s);
        return map.status == 0 ? split(map.out, '\n').size() : 0;
    };
    const size_t ranges = geteuid() == 0 ? 2 : maps("/proc/self/uid_map");
    if (ranges > 1 && (geteuid() == 0 || maps("/proc/self/gid_map") > 1)) {
        return {};
    }
    const std::string path = value_or(variables, "PATH", system_path);
    if (!find_program("newuidmap", path) || !find_program("newgidmap", path)) {
        return "newuidmap and newgidmap are not installed, so a build has no user but root; an "
               "administrator can install them (the package uidmap or hidden-utils)";
    }
    if (ranges == 0) {
        return "Podman cannot make its user namespace; \"brolga doctor\" checks this node";
    }
    return fmt::format(
        "{0} has no subordinate ids in /etc/subuid and /etc/subgid, so a build has no user but "
        "root, and RUN steps that set groups, users or owners fail (apt-get, useradd, chown); an "
        "administrator can add them with \"usermod --add-subuids FIRST-LAST --add-subgids "
        "FIRST-LAST {0}\"",
        user);
}

/// Gives the layout that it wrote in `directory`.
std::string build_layout(const Builder& builder, const Build& build, const std::string& directory,
                         const Options& options) {
    // The host's network, as clusters seldom have slirp4netns or pasta.
    List arguments{"build", "--network=host", "--iidfile=" + directory + "/id"};
    // crun refuses to start on hybrid cgroups. With this, Podman runs the steps without a runtime.
    if (!trim(read_file_if_exists("/sys/fs/cgroup/unified/cgroup.controllers", 4096).value_or(""))
             .empty()) {
        arguments.emplace_back("--isolation=chroot");
    }
    if (!options.platform.empty()) {
        arguments.push_back("--platform=" + parse_platform(options.platform).str());
    }
    arguments.insert(arguments.end(), build.arguments.begin(), build.arguments.end());
    arguments.insert(arguments.end(), {"--", build.context});
    if (const int status = builder.show(arguments); status != 0) {
        const std::string missing = missing_for_ids(builder, options.variables);
        throw Error(
            fmt::format("Podman could not build {} (status {})", quote(build.context), status),
            missing.empty() ? "its own message is above"
                            : "if its message above is about ids or permissions: " + missing);
    }
    // policy.json has judged the base images. One that rejects by default would refuse this copy
    // too, and Podman 4.3 takes another from nowhere but a home directory.
    std::filesystem::create_directories(directory + "/.config/containers");
    write_file(directory + "/.config/containers/policy.json",
               R"({"default": [{"type": "insecureAcceptAnything"}]})");
    std::string layout = directory + "/image";
    const std::string id(trim(read_file(directory + "/id", 1024)));
    const Output saved =
        builder.ask({"push", "--quiet", "--compression-format=zstd", id, "oci:" + layout},
                    options.import_timeout, directory);
    if (saved.status != 0) {
        throw Error(fmt::format("Podman cannot give the image that it built: {}", trim(saved.err)));
    }
    return layout;
}

std::string build_into(const Store& store, const Builder& builder, const Build& build,
                       const Options& options) {
    const TemporaryDirectory scratch(builder.workspace());
    const auto source =
        open_source({.kind = SourceName::Kind::oci_directory,
                     .location = build_layout(builder, build, scratch.path(), options)},
                    "", options, Effort::patient);
    const bool is_local = std::filesystem::exists(build.context);
    source->name =
        "build:" + (is_local ? std::filesystem::canonical(build.context).string() : build.context);
    SourceImage image(*source, options);
    const std::string& digest = image.digest();
    const RunningMark mark(store, digest);
    publish(image, store, Search(options), options,
            {[&] { return store.image(digest).has_value(); }});
    if (const auto record = store.image(digest)) {
        warn_if_unverified({store, *record}, build.names[0], options);
    }
    for (const std::string& name : build.names) {
        give_name(store, name, digest, digest, options);
    }
    return digest;
}

}  // namespace

std::string build_image(const Build& build, const Options& options) {
    // Whatever can fail at once should not wait for the end of a long build.
    std::for_each(build.names.begin(), build.names.end(), checked_given_name);
    if (options.import_store.empty()) {
        throw Error("there is no store to put the image in",
                    "give --store DIR, or set EDF_IMAGESTORE to a directory");
    }
    const Store store = Store::create(options.import_store, options);
    const Builder builder(build.storage, options);
    log::info("building in " + builder.workspace() +
              (build.clean ? "" : ", where layers are cached until --clean"));
    std::string digest;
    try {
        digest = build_into(store, builder, build, options);
    } catch (const Error&) {
        if (build.clean && !interrupted) {
            builder.remove_workspace();
        }
        throw;
    }
    if (build.clean) {
        builder.remove_workspace();
    }
    return digest;
}

}  // namespace brolga::parallax

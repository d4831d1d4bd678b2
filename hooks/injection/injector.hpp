#pragma once

#include <map>
#include <set>
#include <string>

#include "hooks/injection/edits.hpp"
#include "hooks/injection/replacement.hpp"
#include "hooks/selection/host_parts.hpp"

namespace brolga::hooks {

/// Plans how the host's libraries and what they depend on become loadable in an image.
///
/// A library that a feature names replaces the image's. One that it merely depends on does so only
/// if the image's lacks something that is needed and the host's is at least as new, so the image's
/// own programs keep what they were built with. The injector is a value: a copy taken earlier
/// undoes an attempt that failed.
class Injector {
public:
    Injector(RootFs& host, ImageLibraries& image, const ContainerConfig& container)
        : host_(&host), image_(&image), container_(&container) {}

    ContainerEdits edits;

    /// Makes a feature's libraries known, so that any that another depends on comes from the host.
    /// The first to claim a name has it.
    void announce(const HostLibrary& library, const std::string& feature, const std::string& abi,
                  const Replacement& replacement);
    /// Injects an announced library and its closure.
    void add_library(const std::string& name);
    /// Injects the closure of a program or plugin.
    void add_closure(const Binary& file, const std::string& feature);
    /// Mounts the host's glibc over the image's, if that is older.
    void swap_glibc(const HostParts& host_parts, const std::string& feature);
    /// Has the loader use one of the image's own files, which it would not find, for these names.
    /// With `cover`, the file is also mounted over the image's other copies.
    void prefer_image(const HostLibrary& library, const std::string& feature,
                      const std::string& why, bool cover = false);
    /// Has each library bring the hidden ones that it needs. The last step.
    void add_companions();
    /// Does nothing, and gives false, where the user has mounted something.
    bool mount(const Bind& bind);

    /// Where the container sees a file of the host's, once `edits` is carried out.
    std::string expose(const std::string& host_path);

private:
    struct Announced {
        HostLibrary library;
        std::string feature;
        std::string abi;
        /// The image's programs keep their own.
        bool hidden = false;
        Names spared;
        std::string why;
    };
    /// A file whose dependencies are being followed.
    struct User {
        Binary file;
        std::string feature;
        /// Also loaded from where the image's copies were, which changes its $ORIGIN.
        bool moved = false;
        Names inherited_path;
    };
    struct Found {
        Binary file;
        /// The user's run path leads to it inside the container too.
        bool by_run_path = false;
    };

    void follow(const User& user);
    void add_dependency(const User& user, const std::string& name);
    std::optional<Found> find_on_host(const User& user, const std::string& name);
    void inject(Verdict verdict, const Binary& file);
    void collect_companions(const Elf& user, Names& seen, Names& paths);
    void record(const Verdict& verdict);
    std::string expose_directory(const std::string& directory);
    const Bind* users_mount(const std::string& path) const;

    RootFs* host_;
    ImageLibraries* image_;
    const ContainerConfig* container_;
    std::map<std::string, std::shared_ptr<const Announced>> announced_;
    /// The host's files whose dependencies are settled.
    std::set<std::string> followed_;
    /// From a host directory to where the container sees it.
    std::map<std::string, std::string> exposed_;
    bool host_glibc_ = false;
};

}  // namespace brolga::hooks

#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "edf/environment.hpp"

namespace brolga::edf {

/// The site's configuration: brolga.toml, then brolga.d/*.toml in name order.
struct Site {
    struct Podman {
        std::string path = "podman";
        /// The OCI runtime; empty lets Podman choose.
        std::string runtime;
        /// Extra arguments before "run", and after it.
        std::vector<std::string> options;
        std::vector<std::string> run_options;
        /// The site's own OCI hook definitions, beside Brolga's.
        std::vector<std::string> hooks_dirs{"/usr/share/containers/oci/hooks.d"};
    } podman;

    struct Runtime {
        /// The FUSE program that mounts images: our own, or one with squashfuse's options.
        std::string squashfuse = "brolga-fuse";
        /// Node-local storage for containers' writable layers; empty keeps them in memory.
        std::string writable_dir;
        /// Whether Slurm's commands work inside containers.
        bool slurm_commands = true;
        /// Gets one line for each launch; empty for none.
        std::string syslog_socket = "/dev/log";
    } runtime;

    struct Images {
        /// Searched first, in order. Only admins write to them.
        std::vector<std::string> site_stores;
        /// Searched next. May hold variables; one that is unset skips the entry.
        std::vector<std::string> project_stores;
        /// Searched last, and imported into. The first entry whose variables are all set is used,
        /// unless EDF_IMAGESTORE is set.
        std::vector<std::string> user_stores{"${SCRATCH}/.edf_imagestore",
                                             "${HOME}/.edf_imagestore"};
        /// For new images in stores.
        std::string compressor = "lz4";
        /// missing, newer, always or never.
        std::string pull = "missing";
        /// For sites whose compute nodes cannot reach a registry.
        bool import_at_submission = false;
        /// Registries reached without verified TLS, beside those that registries.conf marks.
        std::vector<std::string> insecure_registries;
        /// The Lustre layout of new image files; 0 keeps the directory's.
        int stripe_count = 0;
        long stripe_size = 0;
    } images;

    struct Timeouts {
        /// From a stored image to a running container.
        std::chrono::seconds start{120};
        std::chrono::seconds import{3600};
        /// Asking a registry about an image at submission.
        std::chrono::seconds registry{3};
        std::chrono::seconds stop{5};
    } timeouts;

    /// Laid under every environment that has an image. Only mounts, devices, env and annotations.
    Layer defaults;

    struct Policy {
        /// Names that an EDF may not set to anything but the site's default; "*" matches any text.
        std::vector<std::string> locked_env;
        std::vector<std::string> locked_annotations;
        /// Paths in the container at or below which an EDF may not mount.
        std::vector<std::string> locked_mounts;
        /// Hosts ("nvcr.io", "*.example.org") or namespaces ("ghcr.io/team"). Empty allows all.
        std::vector<std::string> allowed_registries;
        /// Whether images may come from files, directories and the user's own Podman storage.
        bool allow_image_files = true;
        /// Directories, compared after resolving links. Empty allows all.
        std::vector<std::string> allowed_mount_sources;
        /// Jobs run only what is in `site_stores`. The second also has each image's signature
        /// checked against the node's policy.json.
        bool require_site_images = false;
        bool require_verified_images = false;
    } policy;

    /// Searched for EDFs after EDF_PATH.
    std::vector<std::string> edf_dirs{"/etc/edf"};
    /// The directory that the configuration was read from; hooks' features are in its features.d.
    std::string directory;
};

/// $BROLGA_CONFIG_DIR, else /etc/brolga. The plugin takes the directory from plugstack.conf
/// instead, so that a user cannot choose a job's configuration.
std::string default_site_directory(const Variables& variables);

/// Absent files give the defaults. Throws an ErrorList with every fault.
Site load_site(const std::string& directory);

/// Every key outside [defaults], dotted, with its value as TOML.
std::map<std::string, std::string> site_settings(const Site& site);

}  // namespace brolga::edf

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hooks/binaries/root_fs.hpp"
#include "hooks/selection/feature.hpp"

namespace brolga::hooks {

struct HostLibrary {
    Binary file;
    /// What programs may ask for it as.
    Names names;
    bool required = false;
};

/// What this node has of one recipe.
struct HostParts {
    /// Why the node cannot offer it; empty if it can.
    std::string lack;
    /// The recipe, with {libdir}, {prefix} and {version} filled in.
    Recipe recipe;
    Names directories;
    std::vector<HostLibrary> libraries;
    Names devices;
    std::vector<Bind> mounts;
    /// Podman brings it, from a CDI file.
    bool through_cdi = false;
};

/// Where a feature's libraries are sought, apart from what its recipe says.
struct Sources {
    /// The network stack that has them all; empty for the host's own.
    std::string netstack;
    /// Tried first.
    Names directories;
};

/// Looks for a feature's required parts, or with `whole` for all of them.
HostParts find_host_parts(RootFs& host, const Feature& feature, const std::string& variant,
                          const Sources& sources, bool whole);

/// The directory of the network stack that the annotations choose; empty for the host's own.
std::string find_netstack(RootFs& host, Catalogue& catalogue, const Annotations& annotations);

/// A program in the system's directories or beside `directories`.
std::optional<std::string> find_host_program(const std::string& name, const Names& directories);

/// Whether a feature's CDI device can be had from the site's CDI files.
struct CdiStatus {
    bool usable = false;
    /// Why a file that describes the device was passed over.
    std::string fault;
    /// The fault is in the file that has precedence.
    bool is_broken = false;
    /// Those of the libraries that it mounts.
    Names directories;
};

CdiStatus find_cdi(const Feature& feature);

/// Whether `devices` has one of the kind through which the feature comes.
bool has_cdi_device(const Feature& feature, const Names& devices);

}  // namespace brolga::hooks

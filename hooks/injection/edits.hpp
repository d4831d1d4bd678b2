#pragma once

#include <map>
#include <string>
#include <vector>

#include "hooks/binaries/image_libraries.hpp"
#include "hooks/selection/feature.hpp"

namespace brolga::hooks {

/// A container that is about to start.
struct ContainerConfig {
    Annotations annotations;
    Variables variables;
    /// Set or unset by the user, and so left alone.
    Names user_variables;
    /// What is bound into it already.
    std::vector<Bind> mounts;
    /// The CDI devices that Podman has been asked for.
    Names devices;
    /// A private directory for daemons' files, which need not exist yet.
    std::string state_directory;
    /// Its tasks get their `StepDefaults` from the runtime, which plain Podman lacks.
    bool is_joined_by_tasks = false;
    /// The user's home directory on the host.
    std::string host_home;
};

/// The decision about one library.
struct Verdict {
    enum class Kind {
        /// The host's is used: the image has none, or its copies are covered.
        injected,
        /// Only the host's libraries see it.
        hidden,
        /// The image's own copy is used.
        kept,
        /// It cannot be loaded, and the container does without it.
        skipped,
    };

    Kind kind = Kind::injected;
    std::string feature;
    Names names;
    /// On the host; for a library that is kept, in the image.
    std::string path;
    /// The image's files that it is mounted over.
    Names covers;
    std::string why;
};

/// What the container's loader gives for a name.
struct Loadable {
    /// In the container.
    std::string path;
    ElfPtr elf;
    /// It finds libraries through $ORIGIN, and so must be opened where it is.
    bool needs_origin = false;
    /// Libraries of the host's that must be loaded with it, as their names lead to the image's.
    Names companions;
    /// It is there only because the image has none, so one that is installed later comes first.
    bool is_stopgap = false;
};

/// All that the hooks will do to a container. Making it changes nothing.
struct ContainerEdits {
    struct Enabled {
        const Feature* feature = nullptr;
        std::string variant;
        std::string reason;
    };

    std::vector<Enabled> features;
    std::vector<Verdict> verdicts;
    /// By the name that a program asks for.
    std::map<std::string, Loadable> libraries;
    std::vector<Bind> mounts;
    Names devices;
    /// An empty value unsets the variable.
    Variables variables;
    Names warnings;

    /// The feature with this action, if it is on.
    const Feature* acting(std::string_view action) const;
    bool has(std::string_view feature) const;
};

}  // namespace brolga::hooks

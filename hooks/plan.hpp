#pragma once

#include <map>
#include <string>
#include <vector>

#include "hooks/feature.hpp"
#include "hooks/image.hpp"

namespace brolga::hooks {

/// A container that is about to start.
struct Request {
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
struct Plan {
    struct Step {
        const Feature* feature = nullptr;
        std::string variant;
        std::string reason;
    };

    std::vector<Step> features;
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

/// Throws, saying why and what to do, if a feature that was asked for cannot work.
Plan make_plan(Catalogue& catalogue, const Request& request, Tree& host, Image& image);

/// Writes the links, and the loader's cache or path file, into the image's root (registration.cpp).
void register_libraries(const Plan& plan, Image& image);
/// Where that puts the forwarder for a library with companions.
std::string forwarder_path(const std::string& name);

}  // namespace brolga::hooks

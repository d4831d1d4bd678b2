#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"
#include "hooks/binaries/root_fs.hpp"

// Features as their TOML files describe them; docs/reference/hooks.md explains each key.
namespace brolga::hooks {

using Annotations = std::map<std::string, std::string>;

/// What a feature, or one variant of it, takes from the host.
struct Recipe {
    Names search;
    /// Leaves out the host's system directories and loader cache.
    bool search_only = false;
    /// Each library has one or more names. The first that the host has answers to all of them.
    std::vector<Names> libraries;
    std::vector<Names> optional_libraries;
    Names plugins;
    Names programs;
    Names mounts;
    Names writable_mounts;
    Names devices;
    Names optional_devices;
    Names image_search;
    /// Patterns for the symbols that programs may take from its libraries; none means all.
    Names interface;
    /// With one of these files, an image's own copies of the libraries do the job.
    Names image_suffices;
    /// Unversioned names that its libraries open, and that the image's copies are to answer to.
    Names image_links;
    /// A variant suits an image that has one of these libraries or NAME=PATTERN variables.
    Names image_has;
    Variables env;
    Variables force_env;
};

/// What the annotations say of a feature: "false", "auto" (wherever it can be had) or "true".
enum class Switch { off, automatic, on, unset };

struct Feature {
    std::string name;
    std::string summary;
    Names aliases;
    Names switches;
    Names enabled_by;
    Names needs;
    Names needs_one_of;
    Names wants;
    /// For a GPU's feature: the device nodes, of which a job that has GPUs can open at least one.
    Names gpus;
    /// From another feature's name to defaults that hold only if that is on too.
    std::map<std::string, Variables> env_with;
    std::string cdi;
    std::string action;
    bool netstack = false;
    /// Uses each variant that suits the image, and not just the best.
    bool all_variants = false;
    /// Defaults for the annotations NAME.OPTION.
    Variables options{{"abi", "major"}, {"variant", ""}};
    Recipe recipe;
    std::map<std::string, Recipe> variants;

    /// Every annotation that stands for one of its options, or for "enabled".
    Names annotations_for(std::string_view option) const;
    std::string option(std::string_view option, const Annotations& annotations) const;
    /// Where two of its annotations disagree, the one that is nearer to `off` holds.
    Switch switched(const Annotations& annotations) const;
};

/// The shipped features with the site's files laid over them. Files are parsed on first use.
class Catalogue {
public:
    /// Later directories override earlier ones, key by key.
    explicit Catalogue(const Names& directories);
    static Catalogue of_site(const std::string& site_directory);

    /// Null if there is none of that name.
    const Feature* find(const std::string& name);
    std::vector<const Feature*> all();
    /// Those that these annotations, or some variable, might turn on.
    std::vector<const Feature*> candidates(const Annotations& annotations);

private:
    struct File {
        std::string path;
        std::string text;
    };
    std::map<std::string, std::vector<File>> files_;
    std::map<std::string, Feature> features_;
};

/// Lays one file's keys over `feature`. Errors give `path` and the line.
void read_feature(Feature& feature, std::string_view text, const std::string& path);

inline constexpr std::string_view long_prefix = "com.hooks.";

}  // namespace brolga::hooks

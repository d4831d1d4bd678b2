#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/variables.hpp"
#include "edf/environment.hpp"
#include "edf/site.hpp"

// The life of an environment. At submission: load, add options, check, serialise.
// On the node: deserialise, apply_site, resolve, check.
namespace brolga::edf {

/// Finds an EDF by path or name, merges its bases and expands what the submitting host knows.
/// Opens nothing but EDFs. Throws an ErrorList with every fault.
Environment load(const std::string& name, const Context& context, const Site& site);

/// The same, but gives what could be read and puts the faults in `errors`, for a further look.
Environment load(const std::string& name, const Context& context, const Site& site,
                 std::vector<Error>& errors);

struct NamedEdf {
    std::string name;
    std::string path;
};

/// The directories in which names are sought: EDF_PATH or ~/.edf, then the site's.
std::vector<std::string> search_path(const Context& context, const Site& site);
/// The EDFs that `load` finds by name, sorted by it.
std::vector<NamedEdf> list(const Context& context, const Site& site);

/// Values given on a command line and not in a file. They are never expanded.
void set_image(Environment& environment, const std::string& image, const Context& context,
               const Origin& origin);
void set_workdir(Environment& environment, const std::string& path, const Origin& origin);
void add_mount(Environment& environment, const std::string& mount, const Context& context,
               const Origin& origin);
void set_variable(Environment& environment, const std::string& name, const std::string& value,
                  const Origin& origin);

/// JSON on one line, with origins. Any bytes in values survive.
std::string serialise(const Environment& environment);
/// Trusts nothing: checks all that `load` does, and the same limits.
Environment deserialise(std::string_view text);

/// Lays the site's defaults under the environment, and refuses overrides of what the site locks.
Environment apply_site(Environment environment, const Site& site, const Context& context);

/// The image alone, which has to be known before the rest can be resolved. Enforces the site's
/// allowed registries.
std::string resolve_image(const Environment& environment, const Site& site, const Variables& job);

/// The same at submission: nothing if there is no image, or if its name waits for the job.
std::optional<std::string> submitted_image(const Environment& environment, const Site& site);

/// For display: the submitting host's expansion, with what it cannot know left as written.
Environment preview(Environment environment);

/// Expands what was left to the node. In the result every string is plain text.
Environment resolve(Environment environment, const Variables& job, const Variables& image);

/// At submission, what may exist only on a node is a warning or is passed over. `here` is
/// for an unresolved environment too, but expects this host to have all that it names.
enum class Place { submission, node, here };

struct Findings {
    std::vector<Error> errors;
    std::vector<Error> warnings;
    /// Whether one of the errors is about the image, which then needs no further look.
    bool image_refused = false;
};

/// Warnings about an unresolved environment that need no look at the paths it names.
std::vector<Error> advise(const Environment& environment);
/// A warning for each variable that neither the host nor Slurm defines, so that the image must.
/// For when the image is not at hand; otherwise `check_image_variables` gives a verdict.
std::vector<Error> unconfirmed_variables(const Environment& environment);
/// A warning for each path that looks like a template's, such as "/users/<user>". For `render`:
/// `check` looks at the filesystem instead, where such a name may be real.
std::vector<Error> placeholders(const Environment& environment);
/// What `check` reports, as a value. With `image_may_come`, an earlier job may yet make its file.
Findings inspect(const Environment& environment, const Site& site, Place place,
                 bool image_may_come = false);
void log_warnings(const std::vector<Error>& warnings);

/// Looks at the filesystem: mount sources, devices and an image file, and the site's allowed mount
/// sources and registries. Takes an unresolved environment at submission, a resolved one on a node.
/// Logs the warnings and throws the errors.
void check(const Environment& environment, const Site& site, Place place);

/// For submission, when the image is at hand: throws if the unresolved environment uses a variable
/// that neither the host nor `image` defines.
void check_image_variables(const Environment& environment, const Variables& image);

/// LD_LIBRARY_PATH and the like, whose values suit only the host or only the image.
bool is_loader_variable(std::string_view name);

/// The container's variables: the resolved EDF over the image over the job, with Slurm's own
/// variables left as the job has them.
Variables container_variables(const Environment& resolved, const Variables& job,
                              const Variables& image);

}  // namespace brolga::edf

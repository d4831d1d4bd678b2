#pragma once

#include <string>
#include <string_view>

#include "base/variables.hpp"
#include "edf/environment.hpp"
#include "edf/site.hpp"

// The life of an environment. At submission: load, add options, check, serialise.
// On the node: deserialise, apply_site, resolve, check.
namespace brolga::edf {

/// Who is reading an EDF, and from where.
struct Context {
    Variables variables;
    /// Relative paths start here.
    std::string directory;
};

/// Finds an EDF by path or name, merges its bases and expands what the submitting host knows.
/// Opens nothing but EDFs. Throws an ErrorList with every fault.
Environment load(const std::string& name, const Context& context, const Site& site);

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

/// Expands what was left to the node. In the result every string is plain text.
Environment resolve(Environment environment, const Variables& job, const Variables& image);

/// At submission, what may exist only on a node is a warning or is passed over.
enum class Place { submission, node };

/// Looks at the filesystem: mount sources, devices and an image file, and the site's allowed mount
/// sources and registries. Takes an unresolved environment at submission, a resolved one on a node.
void check(const Environment& environment, const Site& site, Place place);

/// The container's variables: the resolved EDF over the image over the job, with Slurm's own
/// variables left as the job has them.
Variables container_variables(const Environment& resolved, const Variables& job,
                              const Variables& image);

}  // namespace brolga::edf

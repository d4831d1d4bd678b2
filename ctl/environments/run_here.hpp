#pragma once

#include <string>

#include "edf/site.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/common/request.hpp"

// What `brolga run`, a Jupyter kernel and the apptainer command share.
namespace brolga::ctl {

/// Holds the request to the site's policy, settles its [setup], and gives the step that runs it
/// here with the context's variables.
join::Step checked_step(runtime::Request& request, const edf::Context& context,
                        const edf::Site& site);

/// Adds a bind mount whose paths may hold any character. An empty target is the source's own path.
void add_bind(edf::Environment& environment, const std::string& source, const std::string& target,
              bool read_only, const std::string& origin);

/// Leads to the caller's own directory and not to the image's, unless the environment names one.
join::Ticket entrance_from_here(const runtime::Container& container,
                                const edf::Environment& environment, const edf::Context& context);

/// Stops the container. Gives the command's status, or a failure if its files could not be kept.
int finish(runtime::ForegroundContainer& running, int status);

}  // namespace brolga::ctl

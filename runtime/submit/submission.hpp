#pragma once

#include <string>
#include <vector>

#include "edf/edf.hpp"
#include "join/ticket.hpp"
#include "runtime/common/request.hpp"

namespace brolga::runtime {

/// One use of srun, sbatch or salloc.
struct Submission {
    /// In the order given, as "name=value".
    std::vector<std::string> options;
    edf::Context context;
    std::string site_directory;
    /// sbatch or salloc, as opposed to srun.
    bool is_job = false;
    /// An earlier job may yet make the image.
    bool has_dependency = false;
};

/// Checks everything that can be known before the job is queued, and pins its image. Gives the
/// changes to the submitting command's variables that carry the request to the nodes.
join::Changes submit(Submission submission);

/// The request that a list of options makes on top of `request`, with nothing checked yet.
Request apply_options(Request request, const std::vector<std::string>& options,
                      const edf::Context& context, const edf::Site& site);

}  // namespace brolga::runtime

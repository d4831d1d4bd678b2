#pragma once

#include "edf/edf.hpp"
#include "join/protocol.hpp"
#include "join/ticket.hpp"

namespace brolga::runtime {

struct Submission : join::Submit {
    edf::Context context;
};

/// Checks everything that can be known before the job is queued, and pins its image. Gives the
/// changes to the submitting command's variables that carry the request to the nodes.
join::Changes submit(Submission submission);

}  // namespace brolga::runtime

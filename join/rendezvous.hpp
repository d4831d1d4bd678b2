#pragma once

#include <cstdint>
#include <exception>
#include <functional>

#include "base/deadline.hpp"
#include "base/wire.hpp"

namespace brolga::join {

/// Lets one of a node's tasks do a job for all of them. It is shared memory, made before the tasks
/// are forked, so it needs no file and is gone with them.
class Rendezvous {
public:
    Rendezvous();
    Rendezvous(const Rendezvous&) = delete;
    Rendezvous& operator=(const Rendezvous&) = delete;
    ~Rendezvous();

    /// The first caller runs `lead`; the others sleep until it is done or dead. All get its answer,
    /// or throw its error.
    wire::Words answer(const std::function<wire::Words()>& lead, Deadline deadline);

    /// True for the first caller only, so that a failure is reported once on a node.
    bool first_to_report();

    struct Ended {
        uint32_t tasks = 0;
        bool any_failed = false;
    };
    /// Counts the end of the caller's command, and tells of all that have ended so far.
    Ended count_end(bool failed);

private:
    struct Shared;
    void publish(const wire::Words& words);

    Shared* shared_;
};

}  // namespace brolga::join

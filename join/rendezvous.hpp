#pragma once

#include <sys/types.h>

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

    void set_helper(pid_t pid);
    /// 0 if none was started.
    pid_t helper() const;

private:
    struct Shared;
    void publish(const wire::Words& words);

    Shared* shared_;
};

}  // namespace brolga::join

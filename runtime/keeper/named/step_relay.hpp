#pragma once

#include "base/process.hpp"
#include "runtime/keeper/process/input.hpp"

namespace brolga::runtime {

/// Answers the stand-ins for Slurm's commands in a step that has joined a named container, with
/// that step's own mounts, variables and prologs. It is a process that stays on the host when the
/// keeper leaves for the container's namespaces.
class StepRelay {
public:
    explicit StepRelay(const KeeperInput& input);

    /// Makes its socket, which is to be mounted on the container's own.
    void listen(const std::string& path) const;
    /// `view` is the container as the step's first task has it.
    void serve(const Container& view) const;

private:
    Fd listener_ = wire::make_socket();
    Fd control_;
    Process server_;
};

}  // namespace brolga::runtime

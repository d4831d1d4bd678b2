#pragma once

#include <string>

#include "base/process.hpp"
#include "edf/environment.hpp"
#include "parallax/fuse/assignment.hpp"
#include "runtime/bytecode/cache.hpp"
#include "runtime/keeper/process/input.hpp"

namespace brolga::runtime {

/// Where inboxes (parallax/prefetch/inbox.hpp) are made. It is in memory on every node.
inline constexpr const char* inbox_parent = "/dev/shm";

/// Sets up what the FUSE server of a step's main container does to make the start faster: its
/// records and bytecode, its part in the broadcast, and its way to the job's shelf of idle mounts.
class ServerAssignment {
public:
    /// Before `isolate`. `cache` is the user's, and may be empty.
    ServerAssignment(const KeeperInput& input, const edf::Environment& environment,
                     const parallax::Image& image, const std::string& cache);

    /// Adds options and descriptors to the command that starts brolga-fuse.
    void add_to(Command& command) const;
    /// Once it has mounted `image`, leaves the rest to the supervisor.
    void hand_to_supervisor(const parallax::Image& image);
    /// Nothing unless that has been done.
    const BytecodeCache* bytecode() const { return control_.ours ? nullptr : &bytecode_; }

private:
    void join_broadcast();

    const KeeperInput& input_;
    const bool reuses_mounts_;
    const BytecodeCache bytecode_;
    parallax::fuse::Assignment assignment_;
    join::SocketPair control_ = join::make_socket_pair();
    Fd shelf_;
    Pipe sender_;
};

/// The files of the user's `cache` that may have a record for this command: first its own, and then
/// the last one of its program.
std::vector<std::string> record_paths(const std::string& cache, const parallax::Image& image,
                                      const std::vector<std::string>& command);

}  // namespace brolga::runtime

#pragma once

#include <chrono>
#include <string>

// An inbox is the directory in a node's memory into which Slurm writes a step's parcels. Slurm
// makes no directories, so once it is gone nothing more can be left on the node.
namespace brolga::parallax::prefetch {

/// Deletes its files.
void empty_inbox(const std::string& inbox);
void remove_inbox(const std::string& inbox);

/// How long a node of a step of this width waits for a parcel before it reads the store. Wider
/// steps take longer to start, and have more to lose.
std::chrono::milliseconds patience(unsigned nodes);

/// How long a broadcast may take to bring each node this many bytes, and still be waited for.
std::chrono::milliseconds time_allowed(uint64_t bytes, unsigned nodes);

/// For some time after a user's broadcast has reached no node at all, none is tried or waited for.
void note_failed_broadcast(const std::string& cache);
bool has_broadcast_failed(const std::string& cache);

}  // namespace brolga::parallax::prefetch

#pragma once

#include <set>
#include <string>
#include <vector>

// The places on a node in which a bare step's files would have lasted.
namespace brolga::runtime {

/// The host's other directories under "/", such as /project, and the filesystems for data that are
/// mounted deeper. Parents come first.
std::set<std::string> host_data_directories();

/// An empty, read-only directory in place of one of those, so that a write there fails at once.
struct StandIn {
    std::string path;
    /// Directories of the container's own that lie in it, such as the home.
    std::vector<std::string> writable;
};

/// For those of the `hosts` directories that neither the image has, nor are among the `own`.
std::vector<StandIn> choose_stand_ins(const std::set<std::string>& hosts,
                                      const std::set<std::string>& own, int image);

/// Under `root`, in the mount namespace that we are in. What is mounted below it stays as it is.
void add_stand_in(int root, const StandIn& stand_in);

}  // namespace brolga::runtime

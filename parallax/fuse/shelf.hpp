#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/wire.hpp"

// The kernel's cache of an image belongs to its FUSE connection, and the server keeps no state. So
// a step can leave its mount, with nobody serving it, for the job's next step to attach and serve.
namespace brolga::parallax::fuse {

/// A mount that is attached nowhere, and has no unanswered request.
struct IdleMount {
    /// The same for any server that gives the same answers.
    std::string key;
    /// Tokens for the commands that have run on it, and whose blocks it therefore has cached.
    std::vector<std::string> commands;
    Fd device;
    Fd tree;
};

/// Holds a job's idle mounts on one node. Each is with one step at a time, so that steps cannot
/// fail because of each other.
class Shelf {
public:
    /// Deals with the one message of a connection.
    void answer(int connection);

private:
    /// The newest is first.
    std::list<IdleMount> mounts_;
};

/// Both ask over a new connection to a shelf.
std::optional<IdleMount> take_from_shelf(int connection, const std::string& key);
void put_on_shelf(int connection, const IdleMount& mount);

/// For a connection on which a mount has been sent with `put_on_shelf`.
std::optional<IdleMount> receive_mount(int connection, Deadline deadline);

}  // namespace brolga::parallax::fuse

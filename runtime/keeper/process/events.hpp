#pragma once

#include <chrono>
#include <string>
#include <variant>

#include "runtime/common/container.hpp"

// All that a keeper tells its supervisor, apart from a failure.
namespace brolga::runtime {

/// The keeper has `limit` for `activity`, which a time-out's message names.
struct ActivityBegan {
    std::string activity;
    std::chrono::seconds limit{};
};
BROLGA_MESSAGE(ActivityBegan, activity, limit);

/// Until the next `ImageMarked`, SIGTERM makes the keeper remove its partial files.
struct ImportBegan {};
BROLGA_MESSAGE(ImportBegan);

/// The file in a store that says that an image is in use. A keeper that is killed cannot remove it.
struct ImageMarked {
    std::string mark;
};
BROLGA_MESSAGE(ImageMarked, mark);

/// An image file is in use, and gets this name if a save replaces it.
struct ImageFileOpened {
    std::string retired_path;
};
BROLGA_MESSAGE(ImageFileOpened, retired_path);

/// Comes with the descriptor of the keeper's new user namespace.
struct Isolated {};
BROLGA_MESSAGE(Isolated);

/// The directory for the step's broadcast on this node. Comes with its descriptor, which is locked.
struct InboxMade {
    std::string path;
};
BROLGA_MESSAGE(InboxMade, path);

/// brolga-fuse serves the main container's image. Comes with its control socket, and on the node
/// that broadcasts also with the pipe on which it tells the sender when to.
struct ServerStarted {
    parallax::Image image;
    std::string bytecode;
    std::vector<std::string> records;
    unsigned nodes = 0;
    uint64_t memory = 0;
    bool reuses_mounts = false;
    bool is_verbose = false;
};
BROLGA_MESSAGE(ServerStarted, image, bytecode, records, nodes, memory, reuses_mounts, is_verbose);

/// For the launch's line in the system's log.
struct RecordField {
    std::string key;
    std::string value;
};
BROLGA_MESSAGE(RecordField, key, value);

struct Ready {
    join::Ticket ticket;
    Container container;
    /// Sidecars or hooks need time at the end, so the keeper must be asked to stop, and not killed.
    bool needs_graceful_stop = false;
};
BROLGA_MESSAGE(Ready, ticket, container, needs_graceful_stop);

using KeeperEvent = std::variant<ActivityBegan, ImportBegan, ImageMarked, ImageFileOpened, Isolated,
                                 InboxMade, ServerStarted, RecordField, Ready>;

}  // namespace brolga::runtime

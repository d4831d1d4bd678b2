#pragma once

#include <optional>
#include <string>

#include "join/protocol.hpp"

// What a step and the holder of its job's named containers say to each other.
namespace brolga::runtime {

/// The labels under which the holder's task, and the process that runs its step, listen.
inline constexpr const char* holder_task_label = "task";
inline constexpr const char* holder_launcher_label = "launcher";
/// The same for the process that holds the job's idle mounts (parallax/fuse/shelf.hpp).
inline constexpr const char* shelf_label = "shelf";
inline constexpr const char* shelf_launcher_label = "shelf-launcher";

/// From a step's keeper, with the descriptor of its stderr.
struct ContainerWanted {
    std::string name;
    /// What to start if there is no such container; nothing if the step names no image.
    std::optional<join::Step> step;
};
BROLGA_MESSAGE(ContainerWanted, name, step);

struct HolderAnswer {
    enum class State {
        /// The step's own request is being started, and its description follows on this connection.
        starting_yours,
        /// It has run on this node, so if nobody answers to its name it is lost.
        has_started,
        /// Another step's is starting, or there is none.
        has_not_started,
    };
    State state = State::has_not_started;
};
BROLGA_MESSAGE(HolderAnswer, state);

}  // namespace brolga::runtime

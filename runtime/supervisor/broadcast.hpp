#pragma once

#include <string>

#include "runtime/keeper/process/events.hpp"

namespace brolga::runtime {

/// On a step's first node: reads what the record foresees from the store, and has sbcast carry it
/// to every node's `inbox`. The FUSE server says on the pipe `orders` whether to start, and when to
/// stop early. A failure costs the other nodes only their patience.
void send_broadcast(const join::Step& step, const ServerStarted& server, const std::string& inbox,
                    int orders);

}  // namespace brolga::runtime

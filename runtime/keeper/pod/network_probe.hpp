#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "pod/pod.hpp"

namespace brolga::runtime {

/// Tries a tcpSocket or httpGet probe once, on the loopback interface. Gives why it failed.
std::optional<std::string> try_network_probe(const pod::Probe& probe, uint16_t port);

}  // namespace brolga::runtime

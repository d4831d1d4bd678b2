#pragma once

#include <string>
#include <vector>

#include "edf/document.hpp"

namespace brolga::edf {

/// The top-level keys of an EDF.
const std::vector<std::string>& edf_keys();

/// Reads a table that may have `keys`, which are among those of an EDF.
Layer read_layer(const Node& table, const std::vector<std::string>& keys, Faults& faults);
/// Lays `upper` over `lower`.
void merge(Layer& lower, const Layer& upper);
/// Substitutes the host's variables, once, and parses the values.
Environment build(const Layer& layer, const Context& context, Faults& faults);

/// Appends a mount, unless it is there already.
void append_mount(std::vector<Mount>& mounts, Mount mount);

}  // namespace brolga::edf

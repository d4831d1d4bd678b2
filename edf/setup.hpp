#pragma once

#include <vector>

#include "edf/document.hpp"

// The [setup] table of an EDF.
namespace brolga::edf {

Setup read_setup(const Node& table, Faults& faults);

/// Finds each file's place on the host and in the working directory. A table that has no command,
/// or that a second path of bases leads to, is dropped.
std::vector<Setup> build_setup(const std::vector<Setup>& typed, const Context& context,
                               Faults& faults);

/// Whether a built table is well formed, wherever it came from.
void verify_setup(const Setup& setup, Faults& faults);

/// The form in which an EDF in any directory would give it.
std::string to_string(const Setup::File& file);

/// Warns of commands that expect what they do not get.
void advise_setup(const Environment& environment, Faults& warnings);

/// Whether its files are on this host.
void inspect_setup(const Setup& setup, Faults& faults);

}  // namespace brolga::edf

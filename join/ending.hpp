#pragma once

#include <string>

#include "base/error.hpp"
#include "base/process.hpp"

// What to tell the user when one of Brolga's own processes ends before its time.
namespace brolga::join {

/// Tells a crash from a kill, and names the signal. `subject` is what the message calls the
/// process.
Error ended_by_signal(const std::string& subject, int signal);

/// The same for a child that has ended, or is just doing so.
Error unexpected_end(const std::string& subject, Process& process);

}  // namespace brolga::join

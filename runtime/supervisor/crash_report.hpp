#pragma once

#include <functional>

namespace brolga::runtime {

/// For a process that blocks all signals, and whose parent cannot say how it ended: has it call
/// `report` with the signal of its own crash before it dies. Such signals from others stay
/// harmless.
void report_own_crash(std::function<void(int)> report);

}  // namespace brolga::runtime

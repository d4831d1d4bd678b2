#pragma once

#include <functional>

namespace brolga::runtime {

/// Runs `body` in a copy of this single-threaded process, as the first process of new user, mount
/// and PID namespaces, so that nothing it starts or mounts outlasts it or us. It prints its own
/// errors. Calls `hourly` while it waits, and says whether it succeeded. If `parallax::interrupted`
/// is set meanwhile, ends it and throws.
bool run_isolated(const std::function<void()>& body, const std::function<void()>& hourly = {});

}  // namespace brolga::runtime

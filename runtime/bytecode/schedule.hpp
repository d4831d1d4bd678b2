#pragma once

#include <chrono>
#include <optional>

#include "base/process.hpp"
#include "runtime/bytecode/cache.hpp"

namespace brolga::runtime {

/// When a supervisor harvests its container's bytecode: at the end, and ever more rarely before,
/// as Slurm may kill the step outright. A child does the work, since the store may hang.
class BytecodeSchedule {
public:
    /// Before any task enters the container through `entrance`.
    void begin(const Container& container, pid_t entrance);

    /// Readable when it is time for `harvest_meanwhile`; -1 if it never will be.
    int timer() const { return timer_.get(); }
    void harvest_meanwhile();
    /// Takes a few seconds at most.
    void finish();

private:
    void set_timer();
    void start_worker();

    Container container_;
    std::optional<BytecodeCache> cache_;
    Fd timer_;
    std::chrono::seconds pause_{10};
    Process worker_;
};

}  // namespace brolga::runtime

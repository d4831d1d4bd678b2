#pragma once

#include <string>
#include <thread>
#include <vector>

#include "base/fd.hpp"

namespace brolga::plugin::mount {

/// A step's socket, which only its user can reach. Each connection gets a brolga-mounter, one at a
/// time; slurmstepd itself reads nothing from it.
class Listener {
public:
    /// `arguments` are those of plugstack.conf.
    Listener(uint32_t job, uint32_t step, uid_t user, const std::vector<std::string>& arguments);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

private:
    void serve() noexcept;
    void run_mounter(Fd connection);

    std::string address_;
    std::vector<std::string> mounter_;
    Fd socket_;
    /// Becomes readable when the step is over.
    Fd stop_;
    std::thread thread_;
};

/// Unmounts a finished job's images, and removes its directory.
void release_job(uint32_t job);

}  // namespace brolga::plugin::mount

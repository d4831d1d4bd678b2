#include "base/report.hpp"

#include <unistd.h>

#include <cstdio>
#include <new>
#include <system_error>

#include "base/log.hpp"

namespace brolga {

void report_error(const std::exception& error) {
    std::fflush(stdout);
    std::fputs(describe(error, wants_colour(STDERR_FILENO)).c_str(), stderr);
}

std::optional<Error> explain_exhaustion(const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
        return Error("Brolga ran out of memory",
                     "raise \"ulimit -v\", or run it in a job with more --mem or fewer CPUs");
    }
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    if (system != nullptr && system->code() == std::errc::resource_unavailable_try_again) {
        return Error("Brolga ran out of memory or of processes, and cannot start a thread",
                     "raise \"ulimit -v\" and \"ulimit -u\", or run it in a job");
    }
    return std::nullopt;
}

}  // namespace brolga

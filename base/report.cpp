#include "base/report.hpp"

#include <unistd.h>

#include <cstdio>

#include "base/error.hpp"
#include "base/log.hpp"

namespace brolga {

void report_error(const std::exception& error) {
    std::fflush(stdout);
    std::fputs(describe(error, wants_colour(STDERR_FILENO)).c_str(), stderr);
}

}  // namespace brolga

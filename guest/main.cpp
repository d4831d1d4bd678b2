#include <unistd.h>

#include <cstdio>

#include "guest/guest.hpp"

int main(int argc, char** argv) {
    const std::vector<std::string> arguments(argv, argv + argc);
    std::vector<std::string> variables;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        variables.emplace_back(*entry);
    }
    if (arguments.size() > 3 && arguments[1] == "slurm_script_launcher") {
        return brolga::guest::launch_script(argv[2], argv + 3);
    }
    if (!arguments.empty() && !arguments[0].ends_with("brolga-guest")) {
        return brolga::guest::relay(arguments, variables);
    }
    if (arguments.size() == 2 && arguments[1] == "anchor") {
        return brolga::guest::anchor(variables);
    }
    if (arguments.size() > 4 && arguments[1] == "as") {
        return brolga::guest::execute_as(arguments[2], arguments[3], argv + 4);
    }
    if (arguments.size() > 3 && arguments[1] == "logged") {
        return brolga::guest::execute_logged(argv[2], argv[3], argv + 4);
    }
    if (arguments.size() == 3 && arguments[1] == "read-only") {
        return brolga::guest::make_read_only(argv[2]);
    }
    std::puts("brolga-guest runs inside Brolga's containers.");
    return 0;
}

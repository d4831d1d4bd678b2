#include <unistd.h>

#include <cstdio>

#include "guest/guest.hpp"

int main(int argc, char** argv) {
    const std::vector<std::string> arguments(argv, argv + argc);
    std::vector<std::string> variables;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        variables.emplace_back(*entry);
    }
    if (!arguments.empty() && !arguments[0].ends_with("brolga-guest")) {
        return brolga::guest::relay(arguments, variables);
    }
    if (arguments.size() == 2 && arguments[1] == "anchor") {
        return brolga::guest::anchor(variables);
    }
    std::puts("brolga-guest runs inside Brolga's containers.");
    return 0;
}

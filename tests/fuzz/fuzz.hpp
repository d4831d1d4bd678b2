#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "base/error.hpp"

// A fuzzer defines `fuzz::try_input`. Any exception that leaves it is a finding.
namespace brolga::fuzz {

void try_input(std::string_view input);

/// What `parse` gives, or nothing if it refuses the input with an error that is meant for people.
template <typename Parse>
auto unless_refused(Parse parse) -> std::optional<decltype(parse())> {
    try {
        return parse();
    } catch (const Error&) {
        return std::nullopt;
    }
}

inline void require(bool holds, const char* property) {
    if (!holds) {
        std::fprintf(stderr, "not true for this input: %s\n", property);
        std::abort();
    }
}

}  // namespace brolga::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    brolga::fuzz::try_input({reinterpret_cast<const char*>(data), size});
    return 0;
}

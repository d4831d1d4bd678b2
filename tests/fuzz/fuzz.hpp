#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/fd.hpp"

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

template <typename Number>
std::string bytes_of(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// Zeros take the place of what lies beyond the end.
template <typename Number>
Number number_at(std::string_view bytes, size_t offset) {
    Number number = 0;
    bytes.copy(reinterpret_cast<char*>(&number), sizeof number, std::min(offset, bytes.size()));
    return number;
}

/// For a parser that refuses links. The file is in the fuzzer's own folder, and the next call
/// overwrites it.
inline std::string private_file(std::string_view contents) {
    static const std::string path = std::filesystem::absolute("input.toml");
    write_file(path, contents, 0600);
    return path;
}

}  // namespace brolga::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    brolga::fuzz::try_input({reinterpret_cast<const char*>(data), size});
    return 0;
}

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// CPython's .pyc files, in the form that PEP 552 gave them in Python 3.7.
namespace brolga::runtime {

struct PycName {
    /// Such as "os.py".
    std::string source;
    /// Of Python 3.
    unsigned minor_version = 0;
};

/// Only for the names that Python itself gives, such as "os.cpython-311.opt-1.pyc". Tools that
/// rewrite code, as pytest does, add a tag of their own.
std::optional<PycName> parse_pyc_name(std::string_view name);

struct PythonSource {
    std::string text;
    uint32_t mtime = 0;
};

inline constexpr size_t pyc_header_size = 16;

/// Whether Python would pass over `pyc` for having another time or size than its source.
bool has_stale_timestamp(std::string_view pyc, const PythonSource& source);

/// Makes Python check `pyc` against the hash of its source, as times can be copied, and many images
/// give all files the same. False if it does not say that it was compiled from `source`.
bool bind_to_source(std::string& pyc, const PycName& name, const PythonSource& source);

/// The absolute paths in `pyc` that end in its source's name. Python records the one it compiled.
std::vector<std::string> recorded_sources(std::string_view pyc, const PycName& name);

}  // namespace brolga::runtime

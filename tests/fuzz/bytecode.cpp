// A .pyc file that a step has written, and the index of the cached bytecode behind a right
// checksum.
#include "parallax/common/file_io.hpp"
#include "parallax/fuse/bytecode_file.hpp"
#include "runtime/bytecode/pyc.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace brolga::fuzz {
namespace {

void try_pyc(std::string_view input) {
    using namespace runtime;
    const PycName name =
        parse_pyc_name(input.substr(input.rfind('|') + 1)).value_or(PycName{"a.py", 11});
    for (const std::string& path : recorded_sources(input, name)) {
        require(path.starts_with('/') && path.ends_with(name.source), "a source has its name");
    }
    const PythonSource source{"x = 1\n", 7};
    std::string pyc(input);
    if (bind_to_source(pyc, name, source)) {
        require(!has_stale_timestamp(input, source), "stale bytecode is not kept");
        require(pyc.substr(pyc_header_size) == input.substr(pyc_header_size), "the code is kept");
    }
}

void try_index(std::string_view index) {
    using namespace parallax::fuse;
    constexpr uint32_t header_size = 52;
    const std::string path = private_file("bropyc01" + std::string(32, 'k') +
                                          bytes_of(header_size) + bytes_of<uint32_t>(index.size()) +
                                          bytes_of(parallax::checksum(index)) + std::string(index));
    const BytecodeFile file = BytecodeFile::open(path);
    for (const auto& [place, record] : file.index) {
        require(!place.name.empty() && record.size <= max_pyc_size, "an entry can be served");
        file.is_intact(record);
    }
}

}  // namespace

void try_input(std::string_view input) {
    try_pyc(input);
    try_index(input);
}

}  // namespace brolga::fuzz

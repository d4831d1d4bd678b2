#include "hooks/binaries/forwarder.hpp"

#include <catch2/catch.hpp>

#include "base/atomic_file.hpp"
#include "base/process.hpp"
#include "hooks/binaries/machine.hpp"
#include "hooks/binaries/root_fs.hpp"

using namespace brolga;
using namespace brolga::hooks;

TEST_CASE("a program that is linked to a forwarder runs on the library behind it") {
    const TemporaryDirectory directory;
    const auto call = [&](std::vector<std::string> argv, std::string_view input = {}) {
        const Output output =
            run({.argv = std::move(argv),
                 .env = {{"PATH", std::string(system_path)}, {"LD_LIBRARY_PATH", "."}},
                 .directory = directory.path()},
                Deadline::never(), input);
        CHECK(output.err.empty());
        return output;
    };
    const std::string compiler = std::string(machine::name) + "-linux-gnu-gcc";
    write_file(directory.path() + "/versions", "OLD { global: old; }; NEW { global: *; } OLD;");
    for (const char* option : {"-Wl,--version-script=versions", "-O"}) {
        call({compiler, "-shared", "-fPIC", "-xc", "-", option, "-Wl,-soname,libreal.so.1", "-o",
              "real"},
             "int table[3] = {1, 2, 4}; int old() { return 8; } int sum() { return table[0]; }");
        const std::string real = directory.path() + "/real";
        const Binary library = RootFs("/").binary(real).value_or(Binary());
        REQUIRE(library.elf);
        write_file(directory.path() + "/libalias.so",
                   make_forwarder("libalias.so", {real}, *library.elf));
        call({compiler, "-xc", "-", "-xnone", "-L.", "-lalias", "-o", "program"},
             "extern int table[]; int old(), sum();"
             "int main() { table[0] = 16; return table[2] + old() + sum(); }");
#ifdef __x86_64__  // Other builds are tested under an emulator, which cannot start it.
        CHECK(call({directory.path() + "/program"}).status == 28);
#endif
    }
}

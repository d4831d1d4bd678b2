// A program or library in an image.
#include "hooks/binaries/elf.hpp"

#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    const hooks::ElfPtr elf = hooks::Elf::parse(input);
    if (!elf) {
        return;
    }
    const auto lies_in_the_file = [&](std::string_view part) {
        return part.data() >= input.data() &&
               part.data() + part.size() <= input.data() + input.size();
    };
    for (const auto& names : {elf->needed_symbols(), elf->exported_symbols()}) {
        for (const std::string_view name : names) {
            require(lies_in_the_file(name), "a symbol's name lies in the file");
        }
    }
    if (const auto note = elf->note(".note.gnu.build-id")) {
        require(lies_in_the_file(*note), "a note lies in the file");
    }
    elf->defines_symbol("MPI_Init");
    elf->defines_symbol(elf->soname);
}

#include "hooks/forwarder.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "hooks/machine.hpp"

namespace brolga::hooks {

namespace {

constexpr uint64_t largest_page = 64 << 10;

uint32_t version_hash(std::string_view name) {
    uint32_t hash = 0;
    for (const unsigned char letter : name) {
        hash = (hash << 4U) + letter;
        hash = (hash ^ ((hash & 0xf0000000) >> 24U)) & 0x0fffffffU;
    }
    return hash;
}

struct Headers {
    Elf64_Ehdr file;
    std::array<Elf64_Phdr, 3> segments;
};

Headers headers(uint64_t dynamic_start, uint64_t size, uint32_t flags) {
    constexpr unsigned char byte_order =
        std::endian::native == std::endian::little ? ELFDATA2LSB : ELFDATA2MSB;
    const uint64_t dynamic_size = size - dynamic_start;
    return {{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, byte_order, EV_CURRENT},
             .e_type = ET_DYN,
             .e_machine = machine::elf_code,
             .e_version = EV_CURRENT,
             .e_phoff = sizeof(Elf64_Ehdr),
             .e_flags = flags,
             .e_ehsize = sizeof(Elf64_Ehdr),
             .e_phentsize = sizeof(Elf64_Phdr),
             .e_phnum = 3},
            {{{PT_LOAD, PF_R | PF_W, 0, 0, 0, size, size, largest_page},
              {PT_DYNAMIC, PF_R | PF_W, dynamic_start, dynamic_start, dynamic_start, dynamic_size,
               dynamic_size, 8},
              // Without this, the loader would make the stack executable.
              {PT_GNU_STACK, PF_R | PF_W}}}};
}

}  // namespace

std::string make_forwarder(const std::string& name, const std::vector<std::string>& paths,
                           const Elf& library) {
    std::string file(sizeof(Headers), '\0');
    const auto put = [&](const auto& value) {
        file.append(reinterpret_cast<const char*>(&value), sizeof value);
    };
    std::string strings(1, '\0');
    const auto store = [&](const std::string& text) {
        const auto offset = static_cast<uint32_t>(strings.size());
        strings.append(text).push_back('\0');
        return offset;
    };
    std::vector<Elf64_Dyn> dynamic{{DT_SONAME, {store(name)}}, {DT_SYMENT, {sizeof(Elf64_Sym)}}};
    for (const std::string& path : paths) {
        dynamic.push_back({DT_NEEDED, {store(path)}});
    }
    // There is no hash table, so the loader never searches this file. Before glibc 2.30, a
    // versioned symbol that it sought here in vain would be an error.
    dynamic.push_back({DT_SYMTAB, {file.size()}});
    put(Elf64_Sym{});

    // The loader looks for the versions that a program needs in the file of that name.
    if (!library.versions.empty()) {
        dynamic.push_back({DT_VERSYM, {file.size()}});
        put(uint64_t{0});
        std::vector<std::string> versions{name};
        versions.insert(versions.end(), library.versions.begin(), library.versions.end());
        dynamic.push_back({DT_VERDEF, {file.size()}});
        dynamic.push_back({DT_VERDEFNUM, {versions.size()}});
        constexpr uint32_t entry_size = sizeof(Elf64_Verdef) + sizeof(Elf64_Verdaux);
        for (size_t index = 0; index < versions.size(); ++index) {
            put(Elf64_Verdef{VER_DEF_CURRENT, static_cast<uint16_t>(index == 0 ? VER_FLG_BASE : 0),
                             static_cast<uint16_t>(index + 1), 1, version_hash(versions[index]),
                             sizeof(Elf64_Verdef), index + 1 < versions.size() ? entry_size : 0});
            put(Elf64_Verdaux{store(versions[index]), 0});
        }
    }
    dynamic.insert(dynamic.end(), {{DT_STRTAB, {file.size()}}, {DT_STRSZ, {strings.size()}}, {}});
    file += strings;
    file.resize((file.size() + 7) / 8 * 8);
    const size_t dynamic_start = file.size();
    for (const Elf64_Dyn& entry : dynamic) {
        put(entry);
    }
    const Headers start = headers(dynamic_start, file.size(), library.processor_flags);
    std::memcpy(file.data(), &start, sizeof start);
    return file;
}

}  // namespace brolga::hooks

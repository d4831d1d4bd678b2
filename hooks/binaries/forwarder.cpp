#include "hooks/binaries/forwarder.hpp"

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

#include "hooks/binaries/machine.hpp"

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

/// The sections, by their index. Only a linker reads them.
enum Section : uint16_t {
    none,
    code,
    data,
    symbols,
    symbol_versions,
    versions,
    strings,
    dynamic,
    count
};

struct Headers {
    Elf64_Ehdr file;
    std::array<Elf64_Phdr, 3> segments;
    std::array<Elf64_Shdr, count> sections;
};

class Writer {
public:
    std::string write(const std::string& name, const std::vector<std::string>& paths,
                      const Elf& library) {
        entries_ = {{DT_SONAME, {store(name)}}, {DT_SYMENT, {sizeof(Elf64_Sym)}}};
        for (const std::string& path : paths) {
            entries_.push_back({DT_NEEDED, {store(path)}});
        }
        add_symbols(library);
        add_versions(name, library);
        begin(strings, ".dynstr", {.sh_type = SHT_STRTAB}, DT_STRTAB);
        const uint32_t last_name = store(".dynamic");
        entries_.insert(entries_.end(), {{DT_STRSZ, {strings_.size()}}, {}});
        append(strings, strings_);
        begin(dynamic, "",
              {.sh_type = SHT_DYNAMIC, .sh_link = strings, .sh_entsize = sizeof(Elf64_Dyn)});
        headers_.sections[dynamic].sh_name = last_name;
        for (const Elf64_Dyn& entry : entries_) {
            put(dynamic, entry);
        }
        finish(library.processor_flags);
        return std::move(file_);
    }

private:
    uint32_t store(std::string_view text) {
        const auto offset = static_cast<uint32_t>(text.empty() ? 0 : strings_.size());
        if (!text.empty()) {
            strings_.append(text).push_back('\0');
        }
        return offset;
    }

    /// `tag` is how the loader finds it.
    void begin(Section section, std::string_view name, Elf64_Shdr header, int64_t tag = DT_NULL) {
        file_.resize((file_.size() + 7) / 8 * 8);
        header.sh_name = store(name);
        header.sh_flags |= SHF_ALLOC;
        header.sh_addr = header.sh_offset = file_.size();
        headers_.sections[section] = header;
        if (tag != DT_NULL) {
            entries_.push_back({tag, {file_.size()}});
        }
    }

    void append(Section section, std::string_view bytes) {
        file_ += bytes;
        headers_.sections[section].sh_size += bytes.size();
    }

    template <typename Value>
    void put(Section section, const Value& value) {
        append(section, {reinterpret_cast<const char*>(&value), sizeof value});
    }

    /// There is no hash table, so the loader never searches these.
    void add_symbols(const Elf& library) {
        begin(code, ".text", {.sh_type = SHT_PROGBITS, .sh_flags = SHF_EXECINSTR});
        // A linker takes the alignment of a variable that it copies from here, and from its
        // address.
        begin(data, ".data", {.sh_type = SHT_PROGBITS, .sh_flags = SHF_WRITE, .sh_addralign = 64});
        headers_.sections[data].sh_addr = 0;
        const std::vector<Elf::Export> exports = library.exports();
        begin(symbols, ".dynsym",
              {.sh_type = SHT_DYNSYM,
               .sh_link = strings,
               .sh_info = 1,
               .sh_entsize = sizeof(Elf64_Sym)},
              DT_SYMTAB);
        put(symbols, Elf64_Sym{});
        for (const Elf::Export& each : exports) {
            Elf64_Sym symbol = each.symbol;
            symbol.st_name = store(each.name);
            symbol.st_shndx = ELF64_ST_TYPE(symbol.st_info) == STT_FUNC ? code : data;
            put(symbols, symbol);
        }
        begin(symbol_versions, ".gnu.version",
              {.sh_type = SHT_GNU_versym, .sh_link = symbols, .sh_entsize = 2}, DT_VERSYM);
        put(symbol_versions, uint16_t{VER_NDX_LOCAL});
        for (const Elf::Export& each : exports) {
            put(symbol_versions, each.version);
        }
    }

    /// The loader looks for the versions that a program needs in the file of that name.
    void add_versions(const std::string& name, const Elf& library) {
        std::vector<std::string> names{name};
        names.insert(names.end(), library.versions.begin(), library.versions.end());
        const auto total = static_cast<uint16_t>(names.size());
        begin(versions, ".gnu.version_d",
              {.sh_type = SHT_GNU_verdef, .sh_link = strings, .sh_info = total}, DT_VERDEF);
        entries_.push_back({DT_VERDEFNUM, {total}});
        constexpr uint32_t entry_size = sizeof(Elf64_Verdef) + sizeof(Elf64_Verdaux);
        for (uint16_t index = 1; const std::string& each : names) {
            put(versions,
                Elf64_Verdef{VER_DEF_CURRENT, static_cast<uint16_t>(index == 1 ? VER_FLG_BASE : 0),
                             index, 1, version_hash(each), sizeof(Elf64_Verdef),
                             index < total ? entry_size : 0});
            put(versions, Elf64_Verdaux{store(each), 0});
            ++index;
        }
    }

    void finish(uint32_t flags) {
        constexpr unsigned char byte_order =
            std::endian::native == std::endian::little ? ELFDATA2LSB : ELFDATA2MSB;
        headers_.file = {
            .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, byte_order, EV_CURRENT},
            .e_type = ET_DYN,
            .e_machine = machine::elf_code,
            .e_version = EV_CURRENT,
            .e_phoff = offsetof(Headers, segments),
            .e_shoff = offsetof(Headers, sections),
            .e_flags = flags,
            .e_ehsize = sizeof(Elf64_Ehdr),
            .e_phentsize = sizeof(Elf64_Phdr),
            .e_phnum = 3,
            .e_shentsize = sizeof(Elf64_Shdr),
            .e_shnum = count,
            .e_shstrndx = strings};
        const uint64_t start = headers_.sections[dynamic].sh_offset;
        const uint64_t size = file_.size() - start;
        headers_.segments = {
            {{PT_LOAD, PF_R | PF_W, 0, 0, 0, file_.size(), file_.size(), largest_page},
             {PT_DYNAMIC, PF_R | PF_W, start, start, start, size, size, 8},
             // Without this, the loader would make the stack executable.
             {PT_GNU_STACK, PF_R | PF_W}}};
        std::memcpy(file_.data(), &headers_, sizeof headers_);
    }

    Headers headers_{};
    std::string file_ = std::string(sizeof(Headers), '\0');
    std::string strings_ = std::string(1, '\0');
    std::vector<Elf64_Dyn> entries_;
};

}  // namespace

std::string make_forwarder(const std::string& name, const std::vector<std::string>& paths,
                           const Elf& library) {
    return Writer().write(name, paths, library);
}

}  // namespace brolga::hooks

#include "hooks/binaries/elf.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/binaries/machine.hpp"

namespace brolga::hooks {

namespace {

/// Far above any real library; they keep a crafted file from costing more than a moment.
constexpr size_t max_table_entries = 4096;
constexpr size_t max_string_length = 16384;

[[noreturn]] void damaged() {
    throw Error("a damaged ELF file");
}

uint64_t padded(uint64_t size) {
    return (size + 3) & ~uint64_t{3};
}

struct GnuHashHeader {
    uint32_t buckets;
    uint32_t first_symbol;
    uint32_t bloom_words;
    uint32_t bloom_shift;
};

}  // namespace

template <typename T>
T Elf::at(uint64_t offset) const {
    if (offset > bytes_.size() || bytes_.size() - offset < sizeof(T)) {
        damaged();
    }
    T value;
    std::memcpy(&value, bytes_.data() + offset, sizeof(T));
    return value;
}

ElfPtr Elf::map(int fd) {
    struct stat status {};
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
        return nullptr;
    }
    const size_t size = status.st_size;
    void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (address == MAP_FAILED) {
        return nullptr;
    }
    // Otherwise each fault reads ahead, which is megabytes on a parallel filesystem.
    madvise(address, size, MADV_RANDOM);
    return load({static_cast<const char*>(address), size},
                std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); }));
}

ElfPtr Elf::parse(std::string_view bytes) {
    return load(bytes, nullptr);
}

ElfPtr Elf::load(std::string_view bytes, std::shared_ptr<void> mapping) {
    if (bytes.size() < sizeof(Elf64_Ehdr) || !bytes.starts_with(ELFMAG)) {
        return nullptr;
    }
    auto elf = std::make_shared<Elf>();
    elf->mapping_ = std::move(mapping);
    elf->bytes_ = bytes;
    const auto header = elf->at<Elf64_Ehdr>(0);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != machine::elf_code ||
        (header.e_type != ET_DYN && header.e_type != ET_EXEC)) {
        return nullptr;
    }
    elf->processor_flags = header.e_flags;
    try {
        std::optional<Elf64_Phdr> dynamic;
        for (size_t index = 0; index < header.e_phnum; ++index) {
            const auto segment = elf->at<Elf64_Phdr>(header.e_phoff + index * sizeof(Elf64_Phdr));
            if (segment.p_offset > bytes.size() ||
                segment.p_filesz > bytes.size() - segment.p_offset) {
                return nullptr;
            }
            elf->segments_.push_back(segment);
            if (segment.p_type == PT_DYNAMIC) {
                dynamic = segment;
            } else if (segment.p_type == PT_INTERP) {
                const std::string_view text = bytes.substr(segment.p_offset, segment.p_filesz);
                elf->interpreter = text.substr(0, text.find('\0'));
            }
        }
        if (dynamic) {
            elf->read_dynamic(*dynamic);
        }
    } catch (const Error&) {
        return nullptr;
    }
    return elf;
}

void Elf::read_dynamic(const Elf64_Phdr& segment) {
    std::multimap<int64_t, uint64_t> tags;
    const size_t count = std::min<size_t>(segment.p_filesz / sizeof(Elf64_Dyn), max_table_entries);
    for (size_t index = 0; index < count; ++index) {
        const auto entry = at<Elf64_Dyn>(segment.p_offset + index * sizeof(Elf64_Dyn));
        if (entry.d_tag == DT_NULL) {
            break;
        }
        tags.emplace(entry.d_tag, entry.d_un.d_val);
    }
    const auto table = [&](int64_t tag) {
        const auto found = tags.find(tag);
        return found == tags.end() ? 0 : offset_of(found->second);
    };
    strings_ = table(DT_STRTAB);
    symbols_ = table(DT_SYMTAB);
    hash_ = table(DT_HASH);
    gnu_hash_ = table(DT_GNU_HASH);
    symbol_versions_ = table(DT_VERSYM);
    run_path_is_inherited = !tags.contains(DT_RUNPATH);
    for (const auto& [tag, value] : tags) {
        if (tag == DT_NEEDED) {
            needed.emplace_back(string_at(value));
        } else if (tag == DT_SONAME) {
            soname = string_at(value);
        } else if (tag == (run_path_is_inherited ? DT_RPATH : DT_RUNPATH)) {
            run_path = split(string_at(value), ':');
        }
    }
    read_versions(table(DT_VERDEF), table(DT_VERNEED));
}

void Elf::read_versions(uint64_t definitions, uint64_t needs) {
    size_t steps = 0;
    const auto next = [&](uint64_t offset, uint32_t distance) -> uint64_t {
        if (++steps > max_table_entries) {
            damaged();
        }
        return distance == 0 ? 0 : offset + distance;
    };
    while (definitions != 0) {
        const auto entry = at<Elf64_Verdef>(definitions);
        if ((entry.vd_flags & VER_FLG_BASE) == 0) {
            versions.emplace_back(
                string_at(at<Elf64_Verdaux>(definitions + entry.vd_aux).vda_name));
        }
        definitions = next(definitions, entry.vd_next);
    }
    while (needs != 0) {
        const auto entry = at<Elf64_Verneed>(needs);
        auto& list = needed_versions[std::string(string_at(entry.vn_file))];
        for (uint64_t offset = next(needs, entry.vn_aux); offset != 0;) {
            const auto version = at<Elf64_Vernaux>(offset);
            if ((version.vna_flags & VER_FLG_WEAK) == 0) {
                list.emplace_back(string_at(version.vna_name));
            }
            offset = next(offset, version.vna_next);
        }
        needs = next(needs, entry.vn_next);
    }
}

uint64_t Elf::offset_of(uint64_t address) const {
    for (const Elf64_Phdr& segment : segments_) {
        if (segment.p_type == PT_LOAD && address >= segment.p_vaddr &&
            address - segment.p_vaddr < segment.p_filesz) {
            return address - segment.p_vaddr + segment.p_offset;
        }
    }
    damaged();
}

std::string_view Elf::string_at(uint64_t index) const {
    if (strings_ == 0 || index >= bytes_.size() - strings_) {
        damaged();
    }
    const std::string_view rest = bytes_.substr(strings_ + index, max_string_length);
    return rest.substr(0, rest.find('\0'));
}

Elf64_Sym Elf::symbol(uint64_t index) const {
    return at<Elf64_Sym>(symbols_ + index * sizeof(Elf64_Sym));
}

bool Elf::defines_version(std::string_view version) const {
    return std::find(versions.begin(), versions.end(), version) != versions.end();
}

bool Elf::defines_symbol(std::string_view name) const try {
    const auto is_it = [&](uint64_t index) {
        const Elf64_Sym entry = symbol(index);
        return entry.st_shndx != SHN_UNDEF && string_at(entry.st_name) == name;
    };
    if (gnu_hash_ == 0) {
        const uint32_t count = hash_ == 0 ? 0 : at<uint32_t>(hash_ + 4);
        for (uint32_t index = 1; index < count; ++index) {
            if (is_it(index)) {
                return true;
            }
        }
        return false;
    }
    uint32_t hash = 5381;
    for (const unsigned char letter : name) {
        hash = hash * 33 + letter;
    }
    const auto header = at<GnuHashHeader>(gnu_hash_);
    if (header.buckets == 0) {
        return false;
    }
    const uint64_t buckets = gnu_hash_ + sizeof header + uint64_t{8} * header.bloom_words;
    const uint64_t chains = buckets + uint64_t{4} * header.buckets;
    uint64_t index = at<uint32_t>(buckets + uint64_t{4} * (hash % header.buckets));
    for (; index != 0 && index >= header.first_symbol; ++index) {
        // The lowest bit ends a chain; the others are the symbol's hash.
        const auto link = at<uint32_t>(chains + 4 * (index - header.first_symbol));
        if ((link | 1U) == (hash | 1U) && is_it(index)) {
            return true;
        }
        if ((link & 1U) != 0) {
            break;
        }
    }
    return false;
} catch (const Error&) {
    return false;
}

std::vector<std::string_view> Elf::needed_symbols() const {
    std::vector<std::string_view> names;
    try {
        // The second word of a classic table counts all symbols. That of a GNU table counts the
        // unhashed ones, which come first and include those that are undefined.
        const uint64_t table = gnu_hash_ != 0 ? gnu_hash_ : hash_;
        const uint32_t count = table == 0 ? 0 : at<uint32_t>(table + 4);
        for (uint32_t index = 1; index < count; ++index) {
            const Elf64_Sym entry = symbol(index);
            if (entry.st_shndx == SHN_UNDEF && ELF64_ST_BIND(entry.st_info) == STB_GLOBAL) {
                names.push_back(string_at(entry.st_name));
            }
        }
    } catch (const Error&) {
        return {};
    }
    return names;
}

uint64_t Elf::symbol_count() const {
    if (gnu_hash_ == 0) {
        return hash_ == 0 ? 0 : at<uint32_t>(hash_ + 4);
    }
    // A GNU table has no count: the symbols end with the chain that starts last.
    const auto header = at<GnuHashHeader>(gnu_hash_);
    const uint64_t buckets = gnu_hash_ + sizeof header + uint64_t{8} * header.bloom_words;
    const uint64_t chains = buckets + uint64_t{4} * header.buckets;
    uint64_t last = 0;
    for (uint64_t bucket = buckets; bucket < chains; bucket += 4) {
        last = std::max<uint64_t>(last, at<uint32_t>(bucket));
    }
    if (last < header.first_symbol) {
        return header.first_symbol;
    }
    while ((at<uint32_t>(chains + 4 * (last - header.first_symbol)) & 1U) == 0) {
        ++last;
    }
    return last + 1;
}

std::vector<Elf::Export> Elf::exports() const try {
    std::vector<Export> found;
    const uint64_t count = symbol_count();
    for (uint64_t index = 1; index < count; ++index) {
        const Elf64_Sym entry = symbol(index);
        if (entry.st_shndx != SHN_UNDEF && entry.st_shndx != SHN_ABS && entry.st_name != 0) {
            found.push_back({string_at(entry.st_name), entry,
                             symbol_versions_ == 0 ? uint16_t{VER_NDX_GLOBAL}
                                                   : at<uint16_t>(symbol_versions_ + 2 * index)});
        }
    }
    return found;
} catch (const Error&) {
    return {};
}

std::vector<std::string_view> Elf::exported_symbols() const {
    std::vector<std::string_view> names;
    for (const auto& [name, entry, version] : exports()) {
        const bool is_inline = name.starts_with("_Z") && ELF64_ST_BIND(entry.st_info) != STB_GLOBAL;
        if (ELF64_ST_TYPE(entry.st_info) != STT_NOTYPE && !is_inline && name != "_init" &&
            name != "_fini") {
            names.push_back(name);
        }
    }
    return names;
}

std::optional<std::string_view> Elf::note(std::string_view section_name) const try {
    const auto header = at<Elf64_Ehdr>(0);
    const auto section = [&](size_t index) {
        return at<Elf64_Shdr>(header.e_shoff + index * sizeof(Elf64_Shdr));
    };
    const auto bytes_at = [&](uint64_t offset, size_t size) {
        return bytes_.substr(std::min<size_t>(offset, bytes_.size()), size);
    };
    for (size_t index = 0; index < header.e_shnum; ++index) {
        const Elf64_Shdr each = section(index);
        const uint64_t name = section(header.e_shstrndx).sh_offset + each.sh_name;
        if (each.sh_type == SHT_NOTE && bytes_at(name, section_name.size()) == section_name) {
            const auto note = at<Elf64_Nhdr>(each.sh_offset);
            return bytes_at(each.sh_offset + sizeof note + padded(note.n_namesz), note.n_descsz);
        }
    }
    return std::nullopt;
} catch (const Error&) {
    return std::nullopt;
}

}  // namespace brolga::hooks

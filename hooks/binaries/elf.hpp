#pragma once

#include <elf.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace brolga::hooks {

/// What the dynamic loader would read from a program or shared library for this machine.
///
/// Like the loader, it goes by segments and hash tables and not by sections. So it touches only
/// a few pages, which matters when each one is decompressed through FUSE.
class Elf {
public:
    /// Null if the file is not a whole, well-formed ELF file for this machine.
    static std::shared_ptr<const Elf> map(int fd);
    /// The same for bytes that outlive the result.
    static std::shared_ptr<const Elf> parse(std::string_view bytes);

    std::string soname;
    std::string interpreter;
    uint32_t processor_flags = 0;
    std::vector<std::string> needed;
    /// DT_RUNPATH, or else DT_RPATH, with $ORIGIN as written.
    std::vector<std::string> run_path;
    /// A DT_RPATH also serves the libraries that this one loads.
    bool run_path_is_inherited = false;
    /// The symbol versions that it defines, and those that it needs from each library.
    std::vector<std::string> versions;
    std::map<std::string, std::vector<std::string>> needed_versions;

    bool defines_version(std::string_view version) const;
    bool defines_symbol(std::string_view name) const;
    /// The symbols without which it cannot run; weak ones are left out.
    std::vector<std::string_view> needed_symbols() const;
    /// The functions and variables that it offers, less the linker's own and C++'s inline ones.
    std::vector<std::string_view> exported_symbols() const;
    struct Export {
        std::string_view name;
        Elf64_Sym symbol;
        /// Its entry in the version table: 2 stands for the first of `versions`.
        uint16_t version;
    };
    /// All that it defines.
    std::vector<Export> exports() const;
    /// The contents of the note in the section of that name.
    std::optional<std::string_view> note(std::string_view section_name) const;

private:
    static std::shared_ptr<const Elf> load(std::string_view bytes, std::shared_ptr<void> mapping);
    void read_dynamic(const Elf64_Phdr& segment);
    void read_versions(uint64_t definitions, uint64_t needs);
    template <typename T>
    T at(uint64_t offset) const;
    uint64_t offset_of(uint64_t address) const;
    std::string_view string_at(uint64_t index) const;
    Elf64_Sym symbol(uint64_t index) const;
    uint64_t symbol_count() const;

    std::shared_ptr<void> mapping_;
    std::string_view bytes_;
    std::vector<Elf64_Phdr> segments_;
    // File offsets; 0 if there is no such table.
    uint64_t strings_ = 0;
    uint64_t symbols_ = 0;
    uint64_t hash_ = 0;
    uint64_t gnu_hash_ = 0;
    uint64_t symbol_versions_ = 0;
};

using ElfPtr = std::shared_ptr<const Elf>;

}  // namespace brolga::hooks

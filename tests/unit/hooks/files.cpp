// ELF files and the loader's cache, against the host's real ones and its own tools.

#include <catch2/catch.hpp>
#include <random>

#include "base/atomic_file.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "hooks/binaries/image_libraries.hpp"

using namespace brolga;
using namespace brolga::hooks;

namespace {

constexpr size_t any_size = 64 << 20;

Names output_lines(const Names& argv) {
    const Output output = run({.argv = argv}, Deadline::after(std::chrono::seconds(60)));
    REQUIRE(output.status == 0);
    return split(output.out, '\n');
}

/// "name => path" for each entry that ldconfig reads from a cache.
Names listed_by_ldconfig(const std::string& cache) {
    const TemporaryDirectory directory;
    write_file(directory.path() + "/cache", cache);
    Names entries;
    for (const std::string& line : output_lines({"ldconfig", "-pC", directory.path() + "/cache"})) {
        if (line.starts_with('\t')) {
            entries.push_back(line.substr(1, line.find(' ') - 1) + line.substr(line.find(" => ")));
        }
    }
    return entries;
}

Names listed_by_us(const LoaderCache& cache) {
    Names entries;
    for (const LoaderCache::Entry& entry : cache.entries()) {
        entries.push_back(std::string(entry.name) + " => " + std::string(entry.path));
    }
    return entries;
}

std::string damage(std::string bytes, size_t within, std::mt19937& random) {
    for (unsigned count = 1 + random() % 8; count > 0; --count) {
        bytes[random() % std::min(within, bytes.size())] = static_cast<char>(random());
    }
    bytes.resize(random() % 8 == 0 ? random() % bytes.size() : bytes.size());
    return bytes;
}

}  // namespace

TEST_CASE("an ELF file is read as binutils read it") {
    RootFs host("/");
    const Binary library = host.system_library("libstdc++.so.6").value_or(Binary());
    REQUIRE(library.elf);
    CHECK(library.elf->soname == "libstdc++.so.6");
    CHECK(contains(library.elf->needed, "libc.so.6"));
    CHECK(library.elf->defines_version("GLIBCXX_3.4.21"));
    CHECK(!highest_glibc(library.elf->needed_versions.at("libc.so.6")).empty());

    // A copy, since under an emulator nm sees another root than we do.
    const TemporaryDirectory directory;
    const std::string copy = directory.path() + "/library";
    write_file(copy, read_file(library.path, any_size));
    std::set<std::string> undefined;
    size_t missed = 0;
    for (const std::string& line : output_lines({"nm", "-DP", copy})) {
        const std::string name = line.substr(0, line.find_first_of("@ "));
        const char kind = line.at(line.find(' ') + 1);
        if (kind == 'U') {
            undefined.insert(name);
        }
        missed += library.elf->defines_symbol(name) == (kind == 'U' || kind == 'w') ? 1 : 0;
    }
    CHECK(missed == 0);
    std::set<std::string> functions;
    for (const std::string& line : output_lines({"nm", "-DP", copy})) {
        if (line.at(line.find(' ') + 1) == 'T') {
            functions.insert(line.substr(0, line.find_first_of("@ ")));
        }
    }
    const auto exported = library.elf->exported_symbols();
    const std::set<std::string> ours(exported.begin(), exported.end());
    CHECK(std::includes(ours.begin(), ours.end(), functions.begin(), functions.end()));
    CHECK(!ours.contains(*undefined.begin()));
    const auto needed = library.elf->needed_symbols();
    CHECK(std::set<std::string>(needed.begin(), needed.end()) == undefined);
}

TEST_CASE("a damaged ELF file is refused or read within its bounds") {
    RootFs host("/");
    const std::string whole =
        read_file(host.system_library("libdl.so.2").value_or(Binary()).path, any_size);
    CHECK(Elf::parse(whole));
    CHECK(!Elf::parse(std::string_view(whole).substr(0, 1000)));
    std::mt19937 random(1);
    int accepted = 0;
    for (int round = 0; round < 5000; ++round) {
        const std::string bytes = damage(whole, round % 2 == 0 ? 2000 : whole.size(), random);
        if (const ElfPtr elf = Elf::parse(bytes)) {
            ++accepted;
            elf->defines_symbol("absent");
            elf->exported_symbols();
            elf->note(".note.gnu.build-id");
            for (const std::string_view name : elf->needed_symbols()) {
                REQUIRE(name.data() + name.size() <= bytes.data() + bytes.size());
            }
        }
    }
    CHECK(accepted > 1000);
    CHECK(accepted < 5000);
}

TEST_CASE("the host's cache is read as ldconfig reads it") {
    const std::string bytes = read_file("/etc/ld.so.cache", any_size);
    CHECK(listed_by_us(LoaderCache(bytes)) == listed_by_ldconfig(bytes));
}

TEST_CASE("the format from before glibc 2.32 is read too") {
    const TemporaryDirectory directory;
    const std::string path = directory.path() + "/cache";
    output_lines({"ldconfig", "-X", "-i", "-c", "compat", "-C", path});
    const std::string bytes = read_file(path, any_size);
    REQUIRE(bytes.starts_with("ld.so-1.7.0"));
    const LoaderCache cache(bytes);
    CHECK(listed_by_us(cache) == listed_by_ldconfig(bytes));
    CHECK(LoaderCache(cache.with({})).find("libc.so.6") == cache.find("libc.so.6"));
}

TEST_CASE("a written cache has ldconfig's order, and only the new path for a name") {
    const std::string bytes = read_file("/etc/ld.so.cache", any_size);
    const LoaderCache hosts(bytes);
    std::map<std::string, std::string> all;
    Names ldconfigs_order;
    for (const LoaderCache::Entry& entry : hosts.entries()) {
        if (all.emplace(entry.name, "/x").second) {
            ldconfigs_order.push_back(std::string(entry.name) + " => /x");
        }
    }
    CHECK(listed_by_ldconfig(LoaderCache().with(all)) == ldconfigs_order);

    const std::string changed = hosts.with({{"libc.so.6", "/new/libc"}, {"libnew.so.1", "/new/1"}});
    const LoaderCache reread(changed);
    CHECK(listed_by_us(reread) == listed_by_ldconfig(changed));
    CHECK(reread.find("libc.so.6") == Names{"/new/libc"});
    CHECK(reread.find("libnew.so.1") == Names{"/new/1"});
    CHECK(reread.find("libm.so.6") == hosts.find("libm.so.6"));
}

TEST_CASE("a damaged cache still takes new libraries") {
    const std::string whole = LoaderCache().with(
        {{"liba.so.1", "/a"}, {"libz3.so", "/z3"}, {"libz3.so.4", "/z"}, {"libzstd.so.1", "/s"}});
    std::mt19937 random(2);
    for (int round = 0; round < 3000; ++round) {
        const LoaderCache cache(damage(whole, whole.size(), random));
        REQUIRE(LoaderCache(cache.with({{"libz3.so", "/new"}})).find("libz3.so") == Names{"/new"});
    }
}

TEST_CASE("libraries' names are taken apart") {
    const auto parsed = [](const char* name) {
        const LibraryName parts = LibraryName::parse(name).value_or(LibraryName{"none"});
        return std::pair(parts.stem, parts.version);
    };
    using Parts = std::pair<std::string, std::vector<unsigned long>>;
    CHECK(parsed("libfabric-1a2b3c4d.so.1.17.0") == Parts{"libfabric", {1, 17, 0}});
    CHECK(parsed("libnccl-net.so") == Parts{"libnccl-net", {}});
    CHECK(parsed("libfoo.so.1-gdb.py").first == "none");
    CHECK(parsed("notes.sorted").first == "none");
    CHECK(highest_glibc({"GLIBC_2.4", "GLIBC_2.34", "GLIBC_PRIVATE", "GLIBC_2.2.5"}) == "2.34");
}

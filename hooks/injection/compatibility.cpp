#include "hooks/injection/compatibility.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "hooks/binaries/machine.hpp"

namespace brolga::hooks {

bool is_libc_part(const std::string& name) {
    static const Names stems{"libc",    "libm",   "libpthread", "libdl",    "librt",
                             "libutil", "libanl", "libmvec",    "libresolv"};
    return name == file_name_of(machine::glibc_loader) ||
           contains(stems, name.substr(0, name.find(".so")));
}

std::string shortfall(const Elf& user, const std::string& name, const Elf& hosts, const Elf& other,
                      bool with_versions) {
    if (const auto versions = user.needed_versions.find(name);
        with_versions && versions != user.needed_versions.end()) {
        for (const std::string& version : versions->second) {
            if (!other.defines_version(version)) {
                return version;
            }
        }
        // Where symbols have versions, new ones come with a new version.
        return {};
    }
    for (const std::string_view symbol : user.needed_symbols()) {
        if (hosts.defines_symbol(symbol) && !other.defines_symbol(symbol)) {
            return std::string(symbol);
        }
    }
    return {};
}

LibraryName name_of(const std::string& path) {
    return LibraryName::parse(file_name_of(path)).value_or(LibraryName());
}

void check_libc(const Binary& file, const std::string& name, RootFs& host, ImageLibraries& image) {
    const Elf& elf = *file.elf;
    const std::string who = "the host's " + file_name_of(file.path);
    if (image.libc() == ImageLibraries::Libc::musl) {
        // musl answers to most of glibc's names, and ignores symbol versions.
        const std::optional<Binary> hosts = host.system_library(name);
        const bool is_alias = name.starts_with("lib") && !name.starts_with("libmvec") &&
                              !name.starts_with("libresolv") && !name.starts_with("libanl");
        const std::string missing =
            !is_alias ? name
            : hosts   ? shortfall(elf, name, *hosts->elf, *image.libc_file().elf, false)
                      : "";
        if (!missing.empty()) {
            throw Error(fmt::format("{} needs glibc's {}; the image has musl", who, missing),
                        "use an image with glibc, such as Debian or Ubuntu");
        }
        return;
    }
    const std::string hint =
        "use a newer image, or set the annotation glibc.enabled = \"true\" to use the host's glibc";
    const std::optional<Binary> part =
        name == file_name_of(machine::glibc_loader)
            ? image.files().binary(std::string(machine::glibc_loader))
            : image.library(name);
    if (!part) {
        throw Error(fmt::format("{} needs {}, which the image's glibc lacks", who, name), hint);
    }
    const auto versions = elf.needed_versions.find(name);
    Names missing = versions == elf.needed_versions.end() ? Names() : versions->second;
    std::erase_if(missing, [&](const auto& each) { return part->elf->defines_version(each); });
    if (!missing.empty()) {
        const std::string highest = highest_glibc(missing);
        throw Error(
            fmt::format("{} needs {}; the image has glibc {}", who,
                        highest.empty() ? missing[0] : "GLIBC_" + highest, image.glibc_release()),
            hint);
    }
}

Copies find_copies(const HostLibrary& library, const std::string& abi, ImageLibraries& image) {
    const Binary& file = library.file;
    const LibraryName soname = name_of(file.elf->soname.empty() ? file.path : file.elf->soname);
    Names stems;
    for (const std::string& name : library.names) {
        add_once(stems, name_of(name).stem);
    }
    Copies copies;
    for (const std::string& stem : stems) {
        for (const std::string& copy : image.copies(stem)) {
            const LibraryName images = name_of(copy);
            if (images.version.empty() || images.number(0) != soname.number(0)) {
                // A file's name need not carry its major version; its SONAME does.
                const std::optional<Binary> binary = image.files().binary(copy);
                // An image that was saved on a GPU machine has empty files where the driver was.
                if (!binary && !image.files().is_empty_file(copy)) {
                    continue;
                }
                const LibraryName real = name_of(binary ? binary->elf->soname : "");
                if (abi != "none" && !real.version.empty() && !soname.version.empty() &&
                    real.number(0) != soname.number(0)) {
                    copies.others.push_back(copy);
                    continue;
                }
            }
            add_once(copies.alike, copy);
        }
    }
    return copies;
}

Names copies_to_cover(const HostLibrary& library, const std::string& feature,
                      const std::string& abi, ImageLibraries& image, Names& warnings) {
    const unsigned long minor = name_of(library.file.path).number(1);
    const auto mismatch = [&](const std::string& copy, std::string_view problem) {
        return fmt::format("the host's {} {} the image's {}", library.file.path, problem, copy);
    };
    const Copies copies = find_copies(library, abi, image);
    for (const std::string& copy : copies.alike) {
        if (abi == "strict" && name_of(copy).number(1) != minor) {
            throw Error(mismatch(copy, "has another minor version than"),
                        fmt::format("build the image with the host's version, or set the "
                                    "annotation {}.abi = \"major\"",
                                    feature));
        }
        if (abi == "full" && name_of(copy).number(1) > minor) {
            warnings.push_back(mismatch(copy, "is older than"));
        }
    }
    if (copies.alike.empty() && !copies.others.empty() && library.required) {
        throw Error(mismatch(copies.others[0], "has another major version than"),
                    fmt::format("build the image with {}, or set the annotation {}.enabled = "
                                "\"false\" to use its own",
                                library.names[0], feature));
    }
    return copies.alike;
}

}  // namespace brolga::hooks

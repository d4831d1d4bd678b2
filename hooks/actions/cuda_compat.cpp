// Finding an image's CUDA forward-compatibility libraries.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "hooks/actions/cuda.hpp"
#include "hooks/injection/compatibility.hpp"

namespace brolga::hooks {

namespace {

/// What the library says of itself. Releases differ in the case of its keys.
struct Note {
    std::vector<unsigned long> branches;
    std::string cuda;
};

std::optional<Note> read_note(const Elf& library) try {
    std::string text(library.note(".note.cuda.fwd_compatibility").value_or(""));
    std::transform(text.begin(), text.end(), text.begin(),
                   [](unsigned char letter) { return std::tolower(letter); });
    const nlohmann::json note = nlohmann::json::parse(text.c_str());
    return Note{note.at("driver"), note.value("cuda version", "")};
} catch (const nlohmann::json::exception&) {
    return std::nullopt;
}

std::string obstacle(const Binary& library, const std::optional<Note>& note,
                     const CudaDriver& host) {
    const LibraryName hosts = name_of("libcuda.so." + host.version);
    const LibraryName images = name_of(library.path);
    if (images.version <= hosts.version || (!note && images.number(0) == hosts.number(0))) {
        return "is no newer";
    }
    if (note && !contains(note->branches, hosts.number(0))) {
        return fmt::format("supports only the branches {}", fmt::join(note->branches, ", "));
    }
    return host.brand.empty() ? "" : "works only on data-centre and professional GPUs";
}

}  // namespace

std::optional<CudaCompat> find_cuda_compat(ImageLibraries& image, const Variables& variables,
                                           const CudaDriver& host) {
    const std::string base = value_or(variables, "_CUDA_COMPAT_PATH", "/usr/local/cuda/compat");
    // NGC's images have lib.real, and leave it to their entrypoint to link lib to it.
    for (const std::string& directory : {base + "/lib.real", base, base + "/lib"}) {
        const Names found = image.files().glob(directory + "/libcuda.so.*.*");
        const auto driver = found.empty() ? std::nullopt : image.files().binary(found[0]);
        if (!driver) {
            continue;
        }
        const std::optional<Note> note = read_note(*driver->elf);
        CudaCompat compat{directory, {}, note ? note->cuda : "", obstacle(*driver, note, host)};
        Names sonames;
        // The highest version comes first.
        for (const std::string& path : image.files().glob(directory + "/lib*.so*")) {
            const std::optional<Binary> file = image.files().binary(path);
            if (file && !file->elf->soname.empty() && !contains(sonames, file->elf->soname)) {
                sonames.push_back(file->elf->soname);
                compat.libraries.push_back(*file);
            }
        }
        return compat;
    }
    return std::nullopt;
}

}  // namespace brolga::hooks

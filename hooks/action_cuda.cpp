// Using an image's CUDA forward-compatibility libraries.

#include <fmt/core.h>

#include <cctype>

#include "base/text.hpp"
#include "hooks/actions.hpp"

namespace brolga::hooks {

namespace {

constexpr std::string_view compat_directory = "/usr/local/cuda/compat";

/// The note is JSON with a list of the driver branches that the library can work with.
bool lists_branch(std::string note, unsigned long branch) {
    std::transform(note.begin(), note.end(), note.begin(),
                   [](unsigned char letter) { return std::tolower(letter); });
    const size_t start = note.find('[', note.find("\"driver\""));
    if (start == std::string::npos) {
        return false;
    }
    const Names numbers = split(note.substr(start + 1, note.find(']', start) - start - 1), ',');
    return std::any_of(numbers.begin(), numbers.end(), [&](const std::string& number) {
        return parse_number<unsigned long>(trim(number)) == branch;
    });
}

}  // namespace

void use_cuda_compat(Injector& injector, Image& image, Offer& offer, const Feature& feature,
                     const Annotations& annotations) {
    const Names found = image.tree().glob(fmt::format("{}/libcuda.so.*.*", compat_directory));
    const std::optional<Binary> compat =
        found.empty() ? std::nullopt : image.tree().binary(found[0]);
    if (!compat || offer.libraries.empty() || feature.option("compat", annotations) == "false") {
        return;
    }
    const auto hosts = LibraryName::parse(file_name_of(offer.libraries[0].file.path));
    const auto images = LibraryName::parse(file_name_of(compat->path));
    if (!hosts || !images || images->version <= hosts->version) {
        return;
    }
    const auto note = compat->elf->note(".note.cuda.fwd_compatibility");
    if (!(note ? lists_branch(std::string(*note), hosts->number(0))
               : images->number(0) > hosts->number(0))) {
        return;
    }
    const std::string why = "CUDA forward compatibility: it is newer than the host's driver";
    for (const std::string& path :
         image.tree().glob(fmt::format("{}/lib*.so*", compat_directory))) {
        const std::optional<Binary> file = image.tree().binary(path);
        if (!file || file->elf->soname.empty()) {
            continue;
        }
        Names names{file_name_of(file->elf->soname)};
        std::erase_if(offer.libraries, [&](const HostLibrary& library) {
            const bool replaced = contains(library.names, names[0]);
            names = replaced ? library.names : names;
            return replaced;
        });
        for (const std::string& name : names) {
            injector.prefer_image(name, file->path, feature.name, why);
        }
    }
}

}  // namespace brolga::hooks

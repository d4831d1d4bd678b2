#include "hooks/injection/variants.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::hooks {

namespace {

bool image_has(const std::string& sign, ImageLibraries& image, const Variables& variables) {
    if (const size_t equals = sign.find('='); equals != std::string::npos) {
        return matches(sign.substr(equals + 1), value_or(variables, sign.substr(0, equals)));
    }
    const Names copies = image.copies(LibraryName::parse(sign).value_or(LibraryName()).stem);
    return std::any_of(copies.begin(), copies.end(), [&](const std::string& copy) {
        // A file that is named after the SONAME need not be read.
        if ((file_name_of(copy) + ".").starts_with(sign + ".")) {
            return true;
        }
        const std::optional<Binary> file = image.files().binary(copy);
        return file && file->elf->soname == sign;
    });
}

/// The variants that suit the image, the best first: the earlier a sign is in its list, the
/// better, and those that name no signs come last.
Names suited_variants(const Feature& feature, ImageLibraries& image, const Variables& variables) {
    image.search_also(feature.recipe.image_search);
    std::multimap<size_t, std::string> ranked;
    for (const auto& [name, recipe] : feature.variants) {
        const Names& signs = recipe.image_has;
        const auto sign = std::find_if(signs.begin(), signs.end(), [&](const auto& each) {
            return image_has(each, image, variables);
        });
        if (sign != signs.end() || signs.empty()) {
            ranked.emplace(signs.empty() ? SIZE_MAX : sign - signs.begin(), name);
        }
    }
    Names names;
    for (const auto& entry : ranked) {
        names.push_back(entry.second);
    }
    return names;
}

}  // namespace

Names choose_variants(const Feature& feature, const Names& available,
                      const ContainerConfig& container, ImageLibraries& image, Names& warnings) {
    const std::string hint = fmt::format("this node has {}; choose with the annotation {}.variant",
                                         joined(available, ", "), feature.name);
    std::string asked = feature.option("variant", container.annotations);
    asked = asked.empty() ? feature.option("type", container.annotations) : asked;
    const Names suited =
        asked.empty() ? suited_variants(feature, image, container.variables) : Names{asked};
    Names chosen;
    Names absent;
    for (const std::string& name : suited) {
        (contains(available, name) ? chosen : absent).push_back(name);
    }
    if (suited.empty()) {
        throw Error("nothing in the image shows which variant suits it", hint);
    }
    if (chosen.empty()) {
        throw Error(asked.empty() ? "the image needs the variant " + joined(suited, " or ")
                                  : "this node has no variant " + quote(asked),
                    hint);
    }
    if (feature.all_variants && !absent.empty()) {
        warnings.push_back(fmt::format("{}: the image's {} stays, as this node has none",
                                       feature.name, joined(absent, " and ")));
    }
    chosen.resize(feature.all_variants ? chosen.size() : 1);
    return chosen;
}

}  // namespace brolga::hooks

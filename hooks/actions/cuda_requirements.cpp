// Whether the driver is new enough for an image.

#include <fmt/core.h>
#include <strings.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/actions/cuda.hpp"
#include "hooks/injection/compatibility.hpp"

namespace brolga::hooks {

namespace {

using Version = std::vector<unsigned long>;

/// Without its final zeros, so that 12 and 12.0 are equal.
std::optional<Version> parse_version(std::string_view text) {
    Version version;
    for (const std::string& part : split(text, '.', true)) {
        const auto number = parse_number<unsigned long>(part);
        if (!number) {
            return std::nullopt;
        }
        version.push_back(*number);
    }
    while (!version.empty() && version.back() == 0) {
        version.pop_back();
    }
    return version;
}

/// What cannot be known without starting a GPU, such as its architecture, counts as met.
bool meets_condition(const CudaDriver& driver, const std::string& condition) {
    constexpr const char* signs = "<>=!";
    const size_t start = std::min(condition.find_first_of(signs), condition.size());
    const size_t end = std::min(condition.find_first_not_of(signs, start), condition.size());
    const std::string relation = condition.substr(start, end - start);
    const std::string value = condition.substr(end);
    const auto is_about = [&](const char* subject) {
        return strcasecmp(condition.substr(0, start).c_str(), subject) == 0;
    };
    if (is_about("brand") && (relation == "=" || relation == "!=")) {
        return driver.brand.empty() ||
               (strcasecmp(driver.brand.c_str(), value.c_str()) == 0) == (relation == "=");
    }
    const std::optional<Version> wanted = value.empty() ? std::nullopt : parse_version(value);
    if (!wanted || !contains(Names{"=", "!=", "<", "<=", ">", ">="}, relation) ||
        !(is_about("cuda") || is_about("driver") || is_about("arch"))) {
        throw Error(quote(condition) + " is not a condition such as cuda>=12.4");
    }
    const std::string& text = is_about("cuda") ? driver.cuda : driver.version;
    const std::optional<Version> actual = text.empty() ? std::nullopt : parse_version(text);
    if (is_about("arch") || !actual) {
        return true;
    }
    if (relation == "!=") {
        return *actual != *wanted;
    }
    const char found = *actual == *wanted ? '=' : *actual < *wanted ? '<' : '>';
    return relation.find(found) != std::string::npos;
}

/// A runtime works on any driver of its own major version, and on later ones. Images with pip's
/// or conda's CUDA state no requirement.
std::optional<std::string> runtime_too_new(const CudaDriver& driver, ImageLibraries& image,
                                           const Variables& variables) {
    const auto major = [](const std::string& version) {
        return parse_number<unsigned long>(version.substr(0, version.find('.')));
    };
    std::map<unsigned long, std::string> runtimes;
    for (const std::string& copy : image.copies("libcudart")) {
        if (const LibraryName name = name_of(copy); !name.version.empty()) {
            runtimes.emplace(name.number(0), copy);
        }
    }
    if (const auto stated = major(value_or(variables, "CUDA_VERSION"));
        stated && runtimes.empty()) {
        runtimes.emplace(*stated, "CUDA_VERSION");
    }
    const auto available = major(driver.cuda);
    if (runtimes.empty() || !available || runtimes.begin()->first <= *available) {
        return std::nullopt;
    }
    return fmt::format("the image needs CUDA {} ({})", runtimes.begin()->first,
                       runtimes.begin()->second);
}

}  // namespace

bool meets_requirement(const CudaDriver& driver, const std::string& requirement) {
    const Names alternatives = split(requirement, ' ');
    return alternatives.empty() ||
           std::any_of(alternatives.begin(), alternatives.end(), [&](const std::string& each) {
               const Names conditions = split(each, ',');
               return std::all_of(conditions.begin(), conditions.end(),
                                  [&](const auto& one) { return meets_condition(driver, one); });
           });
}

std::optional<std::string> unmet_cuda_need(const CudaDriver& driver, ImageLibraries& image,
                                           const Variables& variables) {
    if (!contains(Names{"", "0", "false"}, value_or(variables, "NVIDIA_DISABLE_REQUIRE"))) {
        return std::nullopt;
    }
    for (const auto& [name, value] : variables) {
        // Jetson's variables have another meaning.
        if (!name.starts_with("NVIDIA_REQUIRE_") || name.starts_with("NVIDIA_REQUIRE_JETPACK")) {
            continue;
        }
        try {
            if (!meets_requirement(driver, value)) {
                return fmt::format("the image needs {} ({})", split(value, ' ')[0], name);
            }
        } catch (const Error& error) {
            throw Error(fmt::format("{}: {}", name, error.what()),
                        "correct it, or set it to \"\" in the EDF's [env]");
        }
    }
    return runtime_too_new(driver, image, variables);
}

}  // namespace brolga::hooks

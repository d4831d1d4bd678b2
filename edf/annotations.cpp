#include "edf/annotations.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace brolga::edf {

namespace {

constexpr std::string_view hooks_prefix = "com.hooks.";

constexpr std::string_view pytorch_switch = "com.pyxis.pytorch_remap_vars";

struct Feature {
    std::vector<std::string> names;
    /// Beside "enabled", "variant" and "abi", which all have.
    std::vector<std::string> options;
};

/// Those in hooks/features, with which a test compares them.
const std::vector<Feature>& features() {
    static const std::vector<Feature> all{
        {{"amd", "rocm", "amdgpu"}},
        {{"aws_ofi_nccl"}},
        {{"cxi", "slingshot"}},
        {{"dcgm"}},
        {{"efa"}},
        {{"gdrcopy"}},
        {{"glibc"}},
        {{"infiniband", "ib", "roce", "verbs"}},
        {{"libfabric", "ofi"}},
        {{"mpi"}, {"type"}},
        {{"mps", "nvidia_cuda_mps"}, {"program"}},
        {{"nccl", "rccl"}},
        {{"netstack"}, {"name", "source", "version"}},
        {{"nvidia", "cuda", "gpu"}, {"cdi_version", "compat"}},
        {{"pytorch"}},
        {{"slurm"}},
        {{"ssh"}, {"address", "authorize_ssh_key", "port", "program"}},
        {{"ucx"}},
        {{"xpmem"}}};
    return all;
}

std::string_view feature_of(std::string_view key) {
    key = key.substr(0, key.rfind('.'));
    return key.substr(key.rfind('.') + 1);
}

}  // namespace

std::vector<std::string> spellings(std::string_view key) {
    std::string_view name = key == pytorch_switch ? "pytorch.enabled" : key;
    name.remove_prefix(name.starts_with(hooks_prefix) ? hooks_prefix.size() : 0);
    if (std::count(name.begin(), name.end(), '.') != 1) {
        return {std::string(key)};
    }
    std::vector<std::string> names{std::string(feature_of(name))};
    for (const Feature& feature : features()) {
        if (std::count(feature.names.begin(), feature.names.end(), names[0]) > 0) {
            names = feature.names;
        }
    }
    std::vector<std::string> keys;
    for (const std::string& each : names) {
        keys.push_back(each + std::string(name.substr(name.find('.'))));
        keys.push_back(std::string(hooks_prefix) + keys.back());
    }
    if (name == "pytorch.enabled") {
        keys.emplace_back(pytorch_switch);
    }
    return keys;
}

const Setting<std::string>* find_annotation(const Table& annotations, std::string_view key) {
    for (const std::string& spelling : spellings(key)) {
        if (const auto found = annotations.find(spelling); found != annotations.end()) {
            return &found->second;
        }
    }
    return nullptr;
}

std::optional<std::string> annotation_of_variable(std::string_view name) {
    constexpr std::string_view prefix = "OCI_ANNOTATION_";
    if (!name.starts_with(prefix) || name == prefix) {
        return std::nullopt;
    }
    std::string key(name.substr(prefix.size()));
    for (size_t at = key.find("__"); at != std::string::npos; at = key.find("__", at)) {
        key.replace(at, 2, ".");
    }
    return key;
}

const std::vector<std::string>& known_annotations() {
    static const std::vector<std::string> keys = [] {
        std::vector<std::string> all{"com.pyxis.entrypoint_log", "com.sarus.perfmon",
                                     disposable_annotation};
        for (Feature feature : features()) {
            feature.options.insert(feature.options.end(), {"enabled", "variant", "abi"});
            for (const std::string& option : feature.options) {
                const std::vector<std::string> each = spellings(feature.names[0] + "." + option);
                all.insert(all.end(), each.begin(), each.end());
            }
        }
        return all;
    }();
    return keys;
}

std::optional<Slip> annotation_slip(std::string_view key) {
    const std::vector<std::string>& known = known_annotations();
    if (std::find(known.begin(), known.end(), key) != known.end()) {
        return std::nullopt;
    }
    // Comparing is slow, and pointless unless the feature or the option is right.
    std::vector<std::string> related;
    const std::string_view option = key.substr(key.rfind('.') + 1);
    std::copy_if(known.begin(), known.end(), std::back_inserter(related), [&](const auto& each) {
        return each.size() <= key.size() + 2 && key.size() <= each.size() + 2 &&
               (feature_of(each) == feature_of(key) || each.ends_with(option) ||
                option.ends_with(each.substr(each.rfind('.') + 1)));
    });
    if (const auto meant = closest(key, related, 1)) {
        return Slip{*meant, feature_of(*meant) == feature_of(key)};
    }
    // In a short name, two edits lead to unrelated words, such as from "ssh" to "gsl".
    const auto meant = closest(key, related, 2);
    if (meant && (feature_of(*meant) == feature_of(key) || feature_of(*meant).size() > 6)) {
        return Slip{*meant};
    }
    return std::nullopt;
}

}  // namespace brolga::edf

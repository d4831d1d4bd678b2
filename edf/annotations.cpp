#include "edf/annotations.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace brolga::edf {

namespace {

constexpr std::string_view hooks_prefix = "com.hooks.";

constexpr std::string_view hook_annotations =
    "aws_ofi_nccl.enabled aws_ofi_nccl.variant cxi.enabled dcgm.enabled nccl.enabled nccl.variant "
    "netstack.name netstack.source netstack.version nvidia_cuda_mps.enabled pytorch.enabled "
    "rccl.enabled slurm.enabled ssh.authorize_ssh_key ssh.enabled ssh.port";

std::string_view feature_of(std::string_view key) {
    key = key.substr(0, key.rfind('.'));
    return key.substr(key.rfind('.') + 1);
}

}  // namespace

std::string_view short_key(std::string_view key) {
    return key.substr(key.starts_with(hooks_prefix) ? hooks_prefix.size() : 0);
}

const Setting<std::string>* find_annotation(const Table& annotations, std::string_view key) {
    auto found = annotations.find(short_key(key));
    if (found == annotations.end()) {
        found = annotations.find(std::string(hooks_prefix).append(short_key(key)));
    }
    return found == annotations.end() ? nullptr : &found->second;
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
        std::vector<std::string> all{"com.pyxis.entrypoint_log", "com.pyxis.pytorch_remap_vars",
                                     "com.sarus.perfmon"};
        for (const std::string& key : split(hook_annotations, ' ')) {
            all.push_back(key);
            all.push_back(std::string(hooks_prefix) + key);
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
    // In a short name, two edits lead to unrelated words, such as from "ssh" to "gsl".
    auto meant = closest(key, known, 1);
    if (const auto further = closest(key, known, 2);
        !meant && further &&
        (feature_of(*further) == feature_of(key) || feature_of(*further).size() > 6)) {
        meant = further;
    }
    if (!meant) {
        return std::nullopt;
    }
    return Slip{*meant, feature_of(*meant) == feature_of(key)};
}

}  // namespace brolga::edf

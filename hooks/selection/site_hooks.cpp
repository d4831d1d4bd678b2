#include "hooks/selection/site_hooks.hpp"

#include <nlohmann/json.hpp>

namespace brolga::hooks {

namespace {

using nlohmann::json;

template <typename Test>
bool any_definition(const Names& directories, const Test& test) {
    RootFs host("/");
    for (const std::string& directory : directories) {
        for (const std::string& path : host.glob(directory + "/*.json")) {
            try {
                if (test(json::parse(host.read(path).value_or("")))) {
                    return true;
                }
            } catch (const json::exception&) {
                continue;
            }
        }
    }
    return false;
}

}  // namespace

bool site_hook_has_stage(const std::string& stage, const Names& directories) {
    return any_definition(directories, [&](const json& definition) {
        return contains(definition.at("stages").get<Names>(), stage);
    });
}

bool site_hook_knows(const std::string& name, const Names& directories) {
    return any_definition(directories, [&](const json& definition) {
        Names words = definition.value("/hook/args"_json_pointer, Names());
        words.push_back(definition.at("hook").at("path"));
        // The keys are Go's regular expressions, which only Podman can judge.
        const json patterns = definition.value("/when/annotations"_json_pointer, json::object());
        for (const auto& pattern : patterns.items()) {
            words.push_back(pattern.key());
        }
        return std::any_of(words.begin(), words.end(), [&](const std::string& word) {
            return word.find(name) != std::string::npos;
        });
    });
}

}  // namespace brolga::hooks

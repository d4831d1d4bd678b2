#include "runtime/keeper/container/foreign_hooks.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/fd.hpp"
#include "hooks/selection/cdi.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Words = std::vector<std::string>;

struct Definition {
    json text;
    Words stages;

    bool has(std::string_view stage) const {
        return std::find(stages.begin(), stages.end(), stage) != stages.end();
    }
};

/// By file name, as a later directory overrides an earlier one. Podman reports the faulty ones.
std::map<std::string, Definition> read_definitions(const Words& directories) {
    std::map<std::string, Definition> definitions;
    for (const std::string& directory : directories) {
        std::error_code absent;
        for (const auto& entry : fs::directory_iterator(directory, absent)) {
            if (entry.path().extension() != ".json") {
                continue;
            }
            Definition& definition = definitions[entry.path().filename()] = {};
            try {
                definition.text = json::parse(read_file(entry.path(), 1 << 20));
                definition.text.at("stages").get_to(definition.stages);
            } catch (const json::exception&) {
                definition.stages.clear();
            }
        }
    }
    return definitions;
}

void write_definition(const OwnHooks& own, const std::string& name, const json& text) {
    fs::create_directory(own.directory);
    write_file(fs::path(own.directory) / name, text.dump());
}

}  // namespace

ForeignHooks survey_hooks(const Words& hooks_directories, const Words& devices) {
    ForeignHooks found;
    for (const auto& [name, definition] : read_definitions(hooks_directories)) {
        found.poststop =
            found.poststop || definition.has("poststop") || definition.has("poststart");
        for (const char* stage : {"prestart", "createRuntime", "createContainer"}) {
            found.change_container = found.change_container || definition.has(stage);
        }
    }
    for (const std::string& device : devices) {
        if (hooks::cdi_kind(device).empty()) {
            continue;
        }
        const std::vector<hooks::CdiFile>& files = hooks::cdi_files_for(device);
        found.change_container = true;
        // Podman may have been given other directories to find it in.
        found.poststop = found.poststop || files.empty();
        for (const hooks::CdiFile& file : files) {
            const Words& stages = file.all("hookName");
            found.poststop = found.poststop || std::any_of(stages.begin(), stages.end(),
                                                           [](const std::string& stage) {
                                                               return stage.starts_with("post");
                                                           });
            for (const char* key : {"path", "containerPath"}) {
                std::copy_if(file.all(key).begin(), file.all(key).end(),
                             std::back_inserter(found.device_paths),
                             [](const std::string& path) { return path.starts_with("/dev/"); });
            }
        }
    }
    return found;
}

void log_precreate_hooks(const Words& hooks_directories, const OwnHooks& own,
                         const std::string& log) {
    for (auto& [name, definition] : read_definitions(hooks_directories)) {
        // At any other stage, the runtime logs it, or the guest is not at that path.
        if (definition.stages != Words{"precreate"}) {
            continue;
        }
        try {
            json& hook = definition.text.at("hook");
            const std::string path = hook.at("path");
            // Podman passes over a hook whose program is missing.
            if (access(path.c_str(), F_OK) != 0) {
                continue;
            }
            Words arguments = hook.value("args", Words{path});
            arguments.insert(arguments.begin(), {own.guest, "logged", log, path});
            hook["path"] = own.guest;
            hook["args"] = arguments;
        } catch (const json::exception&) {
            continue;
        }
        write_definition(own, name, definition.text);
    }
}

void make_read_only_after_hooks(const OwnHooks& own, const std::string& root) {
    // Hooks run in the order of their files' names.
    write_definition(own, "~read-only.json",
                     {{"version", "1.0.0"},
                      {"hook", {{"path", own.guest}, {"args", {own.guest, "read-only", root}}}},
                      {"when", {{"always", true}}},
                      {"stages", {"createContainer"}}});
}

}  // namespace brolga::runtime

#include "pod/volumes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "edf/limits.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::pod {

namespace {

constexpr int all_permissions = 0777;

std::string relative_path(const Yaml& field) {
    if (!stays_within(field.as_text())) {
        throw Misread(field.line, edf::brief(field.scalar) + " leads out of the volume",
                      "write a relative path without \"..\"");
    }
    return edf::tidy_path(field.scalar);
}

}  // namespace

void Volumes::declare(const Yaml& entry) {
    const std::string name = name_in(entry);
    if (declared_.contains(name)) {
        throw Error("there is another volume named " + quote(name));
    }
    Declared& declared = declared_[name] = {.volume = {name}};
    source_.check_fields(entry, {{Rule::accept, "name emptyDir hostPath configMap"},
                                 {Rule::refuse, "secret", no_secrets},
                                 {Rule::refuse,
                                  "persistentVolumeClaim nfs csi ephemeral projected downwardAPI "
                                  "image cephfs iscsi fc rbd gitRepo",
                                  "the kinds of volume are emptyDir, hostPath and configMap"}});
    if (entry.children.size() > 2) {
        throw Error(fmt::format("the volume {} is of more than one kind", quote(name)));
    }
    if (const Yaml* host = entry.find("hostPath")) {
        declared.host = read_host_path(*host);
    } else if (const Yaml* files = entry.find("configMap")) {
        declared.volume = {name, true, read_files(*files)};
        declared.read_only = true;
    } else if (const Yaml* directory = entry.find("emptyDir")) {
        source_.check_fields(*directory, {{Rule::accept, "medium"},
                                          {Rule::warn, "sizeLimit",
                                           "the step's memory or the node's disk is the limit"}});
        const std::string medium = directory->text("medium");
        if (!medium.empty() && medium != "Memory") {
            throw Misread(directory->require("medium").line,
                          "the medium " + edf::brief(medium) + " cannot be honoured",
                          "write \"Memory\", or leave it out");
        }
        declared.volume.in_memory = !medium.empty();
    }
}

HostPath Volumes::read_host_path(const Yaml& field) {
    source_.check_fields(field, {{Rule::accept, "path type"}});
    const std::string type = choice_in(field, "type",
                                       {"Directory", "DirectoryOrCreate", "File", "FileOrCreate",
                                        "Socket", "CharDevice", "BlockDevice"});
    const Yaml& path = field.require("path");
    HostPath host{.type = type, .origin = source_.origin(path.line)};
    source_.attempt(path, [&] {
        const edf::Context& context = source_.context;
        const std::string text = edf::substitute(edf::with_home(path.as_text(), context),
                                                 context.variables, edf::Scope::host);
        if (text.empty()) {
            throw Error("the path is empty");
        }
        host.path = edf::absolute_path(text, context);
    });
    return host;
}

std::vector<Volume::File> Volumes::read_files(const Yaml& field) {
    source_.check_fields(field, {{Rule::accept, "name items defaultMode optional"}});
    const int mode = field.number("defaultMode", Volume::File().mode, 0, all_permissions);
    std::vector<Volume::File> files;
    const auto add = [&](const std::string& path, const std::string& contents, int its_mode) {
        file_bytes_ += path.size() + contents.size();
        if (file_bytes_ > edf::limits::expanded_bytes) {
            throw Misread(field.line,
                          fmt::format("the ConfigMaps' files are beyond the limit of {} KiB",
                                      edf::limits::expanded_bytes / 1024),
                          "put long text in a file, and use a hostPath");
        }
        files.push_back({path, contents, its_mode});
    };
    const Variables* data = config_maps_.find(field);
    if (data != nullptr && field.list("items").empty()) {
        for (const auto& [key, contents] : *data) {
            add(key, contents, mode);
        }
    }
    source_.each(field.list("items"), [&](const Yaml& item) {
        source_.check_fields(item, {{Rule::accept, "key path mode"}});
        const std::string path = relative_path(item.require("path"));
        if (path.empty()) {
            throw Error("the path names no file");
        }
        if (const std::string* contents = config_maps_.find(field, item.require("key"))) {
            add(path, *contents, item.number("mode", mode, 0, all_permissions));
        }
    });
    return files;
}

void Volumes::mount(const Yaml& entry, Member& member) {
    source_.check_fields(
        entry,
        {{Rule::accept, "name mountPath subPath readOnly recursiveReadOnly mountPropagation"},
         {Rule::refuse, "subPathExpr", "use subPath, or variables in a hostPath's path"}});
    if (entry.text("mountPropagation") == "Bidirectional") {
        throw Misread(entry.require("mountPropagation").line,
                      "\"Bidirectional\" cannot be honoured",
                      "no mount can leave a user namespace");
    }
    choice_in(entry, "mountPropagation", {"None", "HostToContainer"});
    // A read-only mount is so all the way down, whichever is chosen.
    choice_in(entry, "recursiveReadOnly", {"Disabled", "IfPossible", "Enabled"});
    const std::string name = name_in(entry);
    const auto found = declared_.find(name);
    if (found == declared_.end()) {
        throw Error("the pod has no volume named " + quote(name), "add it below \"volumes\"");
    }
    Declared& declared = found->second;
    const Yaml* below = entry.find("subPath");
    const std::string sub_path = below != nullptr ? relative_path(*below) : "";
    const std::string target = edf::tidy_path(entry.require("mountPath").as_text());

    edf::Mount mount{
        edf::Mount::Kind::tmpfs, "tmpfs", edf::escape(target), {}, source_.origin(entry.line)};
    if (entry.is_true("readOnly") || declared.read_only) {
        mount.flags.emplace_back("ro");
    }
    const bool is_first_use = !std::exchange(declared.used, true);
    if (const HostPath& host = declared.host; !host.path.empty()) {
        mount.kind = edf::Mount::Kind::bind;
        mount.source = sub_path.empty() ? host.path : host.path + "/" + edf::escape(sub_path);
        if (is_first_use && !host.type.empty()) {
            pod_.host_paths.push_back(host);
        }
        if (host.type.ends_with("OrCreate")) {
            // Only the node will have it, and fails if it cannot make it.
            mount.flags.emplace_back("nofail");
            if (!sub_path.empty()) {
                pod_.host_paths.push_back({mount.source, "AnyOrCreate", mount.origin});
            }
        }
    } else {
        member.volume_mounts.push_back({name, sub_path, target});
        if (is_first_use) {
            pod_.volumes.push_back(declared.volume);
        }
    }
    edf::verify_mount(mount);
    std::vector<edf::Mount>& mounts = member.environment.mounts;
    if (std::any_of(mounts.begin(), mounts.end(),
                    [&](const edf::Mount& other) { return other.target == mount.target; })) {
        throw Error("the container has another volume at " + edf::brief(target));
    }
    mounts.push_back(std::move(mount));
}

}  // namespace brolga::pod

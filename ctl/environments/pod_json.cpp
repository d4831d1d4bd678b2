#include "ctl/environments/pod_json.hpp"

#include <array>

#include "edf/template.hpp"

namespace brolga::ctl {

namespace {

template <typename Enum>
const char* name_of(Enum value, const std::array<const char*, 3>& names) {
    return names.at(static_cast<size_t>(value));
}

/// Outside a job, $(SLURM_NODEID) and the like stand for themselves.
std::string as_written(const std::string& text) {
    return edf::expand(text, {}, {});
}

Json displayed(const std::vector<std::string>& templates) {
    Json words = Json::array();
    for (const std::string& each : templates) {
        words.push_back(as_written(each));
    }
    return words;
}

Json probe_json(const std::optional<pod::Probe>& probe) {
    if (!probe) {
        return {};
    }
    Json out{{"kind", name_of(probe->kind, {"exec", "tcpSocket", "httpGet"})}};
    if (probe->kind == pod::Probe::Kind::exec) {
        out["command"] = displayed(probe->command);
    } else {
        out["port"] = as_written(probe->port);
    }
    if (probe->kind == pod::Probe::Kind::http) {
        out["path"] = probe->path;
    }
    return out;
}

}  // namespace

Json volume_mounts_of(const std::vector<pod::VolumeMount>& mounts) {
    Json out = Json::array();
    for (const pod::VolumeMount& mount : mounts) {
        out.push_back(
            {{"volume", mount.volume}, {"sub_path", mount.sub_path}, {"target", mount.target}});
    }
    return out;
}

Json details_of(const pod::Member& member) {
    return {{"command", displayed(member.command)},
            {"args", displayed(member.arguments)},
            {"startup_probe", probe_json(member.startup_probe)},
            {"readiness_probe", probe_json(member.readiness_probe)},
            {"volume_mounts", volume_mounts_of(member.volume_mounts)}};
}

Json pod_json(const pod::Pod& pod, const std::function<Json(const edf::Environment&)>& show) {
    Json out{{"name", pod.name},
             {"main", pod.main_name},
             {"volume_mounts", volume_mounts_of(pod.main_mounts)},
             {"restart_policy", name_of(pod.restart, {"Always", "OnFailure", "Never"})},
             {"containers", Json::array()},
             {"volumes", Json::array()}};
    for (const pod::Member& member : pod.members) {
        Json container{{"name", member.name},
                       {"role", name_of(member.role, {"init", "native_sidecar", "sidecar"})}};
        container.update(details_of(member));
        container.update(show(member.environment));
        out["containers"].push_back(container);
    }
    for (const pod::Volume& volume : pod.volumes) {
        Json files = Json::object();
        for (const pod::Volume::File& file : volume.files) {
            files[file.path] = file.contents;
        }
        out["volumes"].push_back(
            {{"name", volume.name}, {"in_memory", volume.in_memory}, {"files", files}});
    }
    return out;
}

}  // namespace brolga::ctl

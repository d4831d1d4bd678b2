#include <algorithm>
#include <climits>
#include <set>
#include <type_traits>

#include "base/percent.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "pod/limits.hpp"
#include "pod/pod.hpp"
#include "pod/source.hpp"

// A pod is its fields in the order below, percent-encoded and joined by "|". A list starts with its
// length.
namespace brolga::pod {

namespace {

constexpr int format_version = 1;

[[noreturn]] void damaged(const std::string& cause) {
    throw Error("the job's pod is damaged: " + cause,
                "submit the job again, and leave the SLURM_BROLGA_* variables as they are");
}

/// Calls `visit` with the fields of any of the pod's structures, const or not.
template <typename Value, typename Visit>
void with_fields(Value& value, Visit visit) {
    using Type = std::remove_const_t<Value>;
    if constexpr (std::is_same_v<Type, edf::Origin>) {
        visit(value.file, value.line);
    } else if constexpr (std::is_same_v<Type, Probe>) {
        visit(value.kind, value.command, value.port, value.path, value.headers, value.initial_delay,
              value.period, value.timeout, value.success_threshold, value.failure_threshold,
              value.origin);
    } else if constexpr (std::is_same_v<Type, Volume::File>) {
        visit(value.path, value.contents, value.mode);
    } else if constexpr (std::is_same_v<Type, Volume>) {
        visit(value.name, value.in_memory, value.files);
    } else if constexpr (std::is_same_v<Type, VolumeMount>) {
        visit(value.volume, value.sub_path, value.target);
    } else if constexpr (std::is_same_v<Type, HostPath>) {
        visit(value.path, value.type, value.origin);
    } else if constexpr (std::is_same_v<Type, Member>) {
        visit(value.name, value.role, value.environment, value.digest, value.pin, value.pull,
              value.remap_root, value.command, value.arguments, value.startup_probe,
              value.readiness_probe, value.volume_mounts, value.origin);
    } else {
        visit(value.file, value.name, value.main_name, value.main_mounts, value.members,
              value.volumes, value.host_paths, value.restart, value.grace_seconds,
              value.log_directory);
    }
}

struct Writer {
    std::string text = std::to_string(format_version);

    void put(const std::string& value) {
        text += '|' + percent_encode(value, [](unsigned char byte) {
                    return byte > ' ' && byte < 0x7f && byte != '|';
                });
    }
    void put(const edf::Environment& environment) { put(edf::serialise(environment)); }
    void put(const std::optional<Probe>& probe) {
        put(probe ? std::vector{*probe} : std::vector<Probe>());
    }
    template <typename Entry>
    void put(const std::vector<Entry>& list) {
        put(list.size());
        for (const Entry& entry : list) {
            put(entry);
        }
    }
    template <typename Value>
    void put(const Value& value) {
        if constexpr (std::is_class_v<Value>) {
            with_fields(value, [this](const auto&... fields) { (this->put(fields), ...); });
        } else {
            put(std::to_string(static_cast<int>(value)));
        }
    }
};

struct Reader {
    std::vector<std::string> words;
    size_t next = 0;

    void get(std::string& value) {
        const auto plain = next < words.size() ? percent_decode(words[next++]) : std::nullopt;
        if (!plain) {
            damaged("it is cut short");
        }
        value = *plain;
    }
    int number(int most) {
        std::string text;
        get(text);
        const int value = parse_number<int>(text).value_or(-1);
        if (value < 0 || value > most) {
            damaged("a wrong number");
        }
        return value;
    }
    void get(int& value) { value = number(INT_MAX); }
    void get(bool& value) { value = number(1) == 1; }
    void get(edf::Environment& environment) {
        std::string text;
        get(text);
        environment = edf::deserialise(text);
    }
    void get(std::optional<Probe>& probe) {
        if (number(1) == 1) {
            get(probe.emplace());
        }
    }
    template <typename Entry>
    void get(std::vector<Entry>& list) {
        for (int left = number(INT_MAX); left > 0; --left) {
            get(list.emplace_back());
        }
    }
    template <typename Value>
    void get(Value& value) {
        if constexpr (std::is_enum_v<Value>) {
            value = static_cast<Value>(number(static_cast<int>(Value::last)));
        } else {
            with_fields(value, [this](auto&... fields) { (this->get(fields), ...); });
        }
    }
};

/// What a node relies on. Each environment has been checked as an EDF's is.
void verify(const Pod& pod) {
    std::set<std::string> volumes;
    for (const Volume& volume : pod.volumes) {
        const bool files_stay =
            std::all_of(volume.files.begin(), volume.files.end(),
                        [](const Volume::File& file) { return stays_within(file.path); });
        if (!is_name(volume.name) || !volumes.insert(volume.name).second || !files_stay) {
            damaged("a wrong volume");
        }
    }
    const auto verify_mounts = [&](const std::vector<VolumeMount>& mounts) {
        for (const VolumeMount& mount : mounts) {
            if (!volumes.contains(mount.volume) || !stays_within(mount.sub_path)) {
                damaged("a wrong volume mount");
            }
        }
    };
    verify_mounts(pod.main_mounts);
    std::set<std::string> names{pod.main_name};
    for (const Member& member : pod.members) {
        if (!is_name(member.name) || !names.insert(member.name).second ||
            names.size() > limits::containers || !member.environment.image ||
            member.role == Member::Role::main) {
            damaged("a wrong container");
        }
        verify_mounts(member.volume_mounts);
        for (const auto& probe : {member.startup_probe, member.readiness_probe}) {
            if (probe && member.role == Member::Role::init) {
                damaged("an init container has a probe");
            }
            if (probe && probe->kind == Probe::Kind::exec && probe->command.empty()) {
                damaged("a probe has no command");
            }
        }
    }
}

}  // namespace

std::string serialise(const Pod& pod) {
    Writer writer;
    writer.put(pod);
    return writer.text;
}

Pod deserialise(std::string_view text) {
    Reader reader{split(text, '|', true)};
    if (reader.number(INT_MAX) != format_version) {
        throw Error("the pod was submitted by a release of Brolga that this node cannot read",
                    "submit it again");
    }
    Pod pod;
    reader.get(pod);
    if (reader.next != reader.words.size()) {
        damaged("it has too many fields");
    }
    verify(pod);
    return pod;
}

}  // namespace brolga::pod

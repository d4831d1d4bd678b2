#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <nlohmann/json.hpp>

#include "base/percent.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "edf/faults.hpp"
#include "edf/limits.hpp"
#include "edf/setup.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

// A setting is {"value": ..., "at": [FILE, LINE]}, where FILE is an index into "files". JSON holds
// only Unicode, so every byte above 127, and "%" itself, is written as "%" and two hex digits.
namespace brolga::edf {

namespace {

using nlohmann::json;
using Text = Setting<std::string>;

constexpr int format_version = 1;
constexpr std::array<std::string_view, 4> kind_names{"bind", "squashfs", "tmpfs", "umount"};

void refuse_oversize(size_t bytes) {
    if (bytes > limits::expanded_bytes) {
        throw Error(fmt::format("the environment takes {} KiB to send, above the limit of {} KiB",
                                (bytes + 1023) / 1024, limits::expanded_bytes / 1024),
                    "put long text in a file, and mount that");
    }
}

std::string encode(std::string_view text) {
    return percent_encode(text, [](unsigned char byte) { return byte <= 127; });
}

std::string decode(std::string_view text) {
    auto decoded = percent_decode(text);
    if (!decoded) {
        throw Error("the job's environment is damaged: a \"%\" lacks its digits");
    }
    return std::move(*decoded);
}

class Writer {
public:
    json write(const Environment& environment) {
        json out{
            {"version", format_version},
            {"entrypoint", setting(environment.entrypoint.value, environment.entrypoint.origin)},
            {"writable", setting(environment.writable.value, environment.writable.origin)}};
        if (environment.image) {
            out["image"] = text(*environment.image);
        }
        if (environment.workdir) {
            out["workdir"] = text(*environment.workdir);
        }
        for (const Mount& mount : environment.mounts) {
            out["mounts"].push_back({{"kind", kind_names.at(static_cast<size_t>(mount.kind))},
                                     {"source", encode(mount.source)},
                                     {"target", encode(mount.target)},
                                     {"flags", mount.flags},
                                     {"at", place(mount.origin)}});
        }
        for (const Text& device : environment.devices) {
            out["devices"].push_back(text(device));
        }
        for (const auto& [name, value] : environment.env) {
            out["env"][encode(name)] = text(value);
        }
        for (const auto& [key, value] : environment.annotations) {
            out["annotations"][encode(key)] = text(value);
        }
        for (const Setup& setup : environment.setup) {
            json& table = out["setup"].emplace_back(json{{"at", place(setup.origin)}});
            for (const Setup::File& file : setup.files) {
                table["files"].push_back({{"source", encode(file.source)},
                                          {"name", encode(file.name)},
                                          {"at", place(file.origin)}});
            }
            for (const Text& command : setup.commands) {
                table["run"].push_back(text(command));
            }
        }
        out["files"] = files_;
        return out;
    }

private:
    json place(const Origin& origin) {
        const std::string file = encode(origin.file);
        const size_t index = std::find(files_.begin(), files_.end(), file) - files_.begin();
        if (index == files_.size()) {
            files_.push_back(file);
        }
        return json::array({index, origin.line});
    }

    json setting(const json& value, const Origin& origin) {
        return {{"value", value}, {"at", place(origin)}};
    }

    json text(const Text& value) { return setting(encode(value.value), value.origin); }

    std::vector<std::string> files_;
};

class Reader {
public:
    explicit Reader(const json& root) : root_(root) {}

    Environment read() {
        if (count(root_.at("version")) != format_version) {
            throw Error("the job was submitted by a release of Brolga that this node cannot read",
                        "submit it again");
        }
        Environment result;
        read_switch("entrypoint", result.entrypoint);
        read_switch("writable", result.writable);
        if (root_.contains("image")) {
            result.image = text(root_.at("image"), verify_image);
        }
        if (root_.contains("workdir")) {
            result.workdir = text(root_.at("workdir"),
                                  [](std::string_view path) { verify_path(path, "workdir"); });
        }
        for (const json& entry : list(root_, "mounts")) {
            result.mounts.push_back(mount(entry));
        }
        for (const json& entry : list(root_, "devices")) {
            result.devices.push_back(text(entry, verify_device));
        }
        result.env = table("env", verify_variable_name);
        result.annotations = table("annotations", verify_annotation_key);
        for (const json& entry : list(root_, "setup")) {
            result.setup.push_back(setup(entry));
        }
        faults_.raise();
        return result;
    }

private:
    using Verify = void (*)(std::string_view);

    // Nothing here copies a JSON value, as that recurses to whatever depth the sender chose.
    static std::string string_at(const json& object, const char* key) {
        return decode(object.at(key).get_ref<const std::string&>());
    }

    // get<int>() would cast any number, which for a large floating-point one is undefined.
    static int count(const json& number) {
        if (!number.is_number_unsigned() || number.get<uint64_t>() > INT_MAX) {
            throw Error("the job's environment is damaged: it holds a wrong number");
        }
        return number.get<int>();
    }

    static const json::array_t& list(const json& object, const char* key) {
        static const json::array_t none;
        const auto& entries =
            object.contains(key) ? object.at(key).get_ref<const json::array_t&>() : none;
        if (entries.size() > limits::list_entries) {
            throw Error(
                fmt::format("there are more {} than the limit of {}", key, limits::list_entries));
        }
        return entries;
    }

    Origin place(const json& entry) const {
        const json& at = entry.at("at");
        const json& file = root_.at("files").at(count(at.at(0)));
        return {decode(file.get_ref<const std::string&>()), count(at.at(1))};
    }

    void read_switch(const char* key, Setting<bool>& into) const {
        into = {root_.at(key).at("value").get<bool>(), place(root_.at(key))};
    }

    Text text(const json& entry, Verify verify) {
        Text result{string_at(entry, "value"), place(entry)};
        faults_.attempt(result.origin, [&] { verify(result.value); });
        return result;
    }

    Mount mount(const json& entry) {
        const auto* kind =
            std::find(kind_names.begin(), kind_names.end(), string_at(entry, "kind"));
        if (kind == kind_names.end()) {
            throw Error("the job's environment is damaged: a mount is of an unknown kind");
        }
        Mount result{static_cast<Mount::Kind>(kind - kind_names.begin()),
                     string_at(entry, "source"), string_at(entry, "target"),
                     entry.at("flags").get<std::vector<std::string>>(), place(entry)};
        if (result.kind == Mount::Kind::tmpfs || result.kind == Mount::Kind::umount) {
            result.source = *kind;
        }
        faults_.attempt(result.origin, [&] { verify_mount(result); });
        return result;
    }

    Setup setup(const json& entry) {
        Setup result{.origin = place(entry)};
        for (const json& file : list(entry, "files")) {
            result.files.push_back(
                {string_at(file, "source"), string_at(file, "name"), place(file)});
        }
        for (const json& command : list(entry, "run")) {
            result.commands.push_back({string_at(command, "value"), place(command)});
        }
        verify_setup(result, faults_);
        return result;
    }

    Table table(const char* key, Verify verify_name) {
        Table result;
        if (!root_.contains(key)) {
            return result;
        }
        for (const auto& [encoded, entry] : root_.at(key).get_ref<const json::object_t&>()) {
            const std::string name = decode(encoded);
            result[name] = text(entry, [](std::string_view value) { parse_template(value); });
            faults_.attempt(result[name].origin, [&] { verify_name(name); });
        }
        return result;
    }

    const json& root_;
    Faults faults_;
};

}  // namespace

std::string serialise(const Environment& environment) {
    std::string text = Writer().write(environment).dump();
    refuse_oversize(text.size());
    return text;
}

Environment deserialise(std::string_view text) {
    refuse_oversize(text.size());
    try {
        const json root = json::parse(text);
        return Reader(root).read();
    } catch (const json::exception& error) {
        throw Error("the job's environment is damaged: " + brief(error.what()),
                    "submit the job again, and leave the SLURM_BROLGA_* variables as they are");
    }
}

}  // namespace brolga::edf

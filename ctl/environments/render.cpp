#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/environments/pod_json.hpp"
#include "ctl/json.hpp"
#include "ctl/sarusctl/output.hpp"
#include "edf/edf.hpp"
#include "edf/setup.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"
#include "runtime/keeper/mounts/unasked.hpp"

namespace brolga::ctl {

namespace {

using Text = edf::Setting<std::string>;

struct {
    std::string name;
    bool json = false;
    bool explain = false;
    std::string output;
} options;

std::string source_of(const edf::Origin& origin) {
    return origin.is_default() ? "default" : origin.to_string();
}

/// The environment's values, or else the same shape with each value's origin in its place.
Json to_json(const edf::Environment& environment, bool origins) {
    const auto shown = [&](const auto& setting) {
        return origins ? Json(source_of(setting.origin)) : Json(setting.value);
    };
    Json out{{"image", environment.image ? shown(*environment.image) : Json()},
             {"workdir", environment.workdir ? shown(*environment.workdir) : Json()},
             {"entrypoint", shown(environment.entrypoint)},
             {"writable", shown(environment.writable)},
             {"mounts", Json::array()},
             {"devices", Json::array()},
             {"env", Json::object()},
             {"annotations", Json::object()}};
    for (const edf::Mount& mount : environment.mounts) {
        const Json value{
            {"source", mount.source}, {"target", mount.target}, {"flags", mount.flags}};
        out["mounts"].push_back(shown(edf::Setting<Json>{value, mount.origin}));
    }
    for (const Text& device : environment.devices) {
        out["devices"].push_back(shown(device));
    }
    for (const auto& [name, setting] : environment.env) {
        out["env"][name] = shown(setting);
    }
    for (const auto& [key, setting] : environment.annotations) {
        out["annotations"][key] = shown(setting);
    }
    for (const edf::Setup& setup : environment.setup) {
        Json table{{"files", Json::array()}, {"run", Json::array()}};
        for (const edf::Setup::File& file : setup.files) {
            table["files"].push_back(shown(Text{file.source, file.origin}));
        }
        for (const Text& command : setup.commands) {
            table["run"].push_back(shown(command));
        }
        out["setup"].push_back(std::move(table));
    }
    return out;
}

/// Who may yet change a value that is shown with the host's variables.
std::string pending(const std::string& value, bool has_image) {
    std::vector<std::string> notes;
    for (const edf::Piece& variable : edf::variables_in(edf::parse_template(value))) {
        std::string note = variable.text + " comes from the job";
        if (!edf::is_job_variable(variable.text)) {
            note = variable.has_fallback()
                       ? fmt::format("the image's {} is used if it has one", variable.text)
                       : variable.text + " must come from the image";
        }
        const bool applies =
            has_image || edf::is_job_variable(variable.text) || !variable.has_fallback();
        if (applies && std::find(notes.begin(), notes.end(), note) == notes.end()) {
            notes.push_back(note);
        }
    }
    return joined(notes, "; ");
}

/// Prints an environment in the shape of an EDF, with notes as comments.
class Printer {
public:
    explicit Printer(const edf::Environment& environment) : environment_(environment) {}

    void print() const {
        if (environment_.image) {
            text("image = ", *environment_.image);
        } else {
            fmt::print("{}\n", paint("# no image: tasks run on the host", Colour::dim, colour_));
        }
        if (environment_.workdir) {
            text("workdir = ", *environment_.workdir);
        }
        line(fmt::format("entrypoint = {}", environment_.entrypoint.value),
             environment_.entrypoint.origin);
        line(fmt::format("writable = {}", environment_.writable.value),
             environment_.writable.origin);
        std::vector<Text> mounts;
        mounts.reserve(environment_.mounts.size());
        for (const edf::Mount& mount : environment_.mounts) {
            mounts.push_back({edf::to_string(mount), mount.origin});
        }
        list("mounts", mounts);
        list("devices", environment_.devices);
        table("env", environment_.env);
        table("annotations", environment_.annotations);
        setup();
    }

private:
    void setup() const {
        if (environment_.setup.empty()) {
            return;
        }
        fmt::print("\n{}\n", paint("[setup]", Colour::bold, colour_));
        std::vector<Text> files;
        std::vector<Text> commands;
        for (const edf::Setup& each : environment_.setup) {
            for (const edf::Setup::File& file : each.files) {
                files.push_back({edf::escape(edf::to_string(file)), file.origin});
            }
            for (const Text& command : each.commands) {
                commands.push_back({edf::escape(command.value), command.origin});
            }
        }
        list("files", files);
        list("run", commands);
    }

    void line(const std::string& content, const edf::Origin& origin,
              std::vector<std::string> notes = {}) const {
        notes.insert(notes.begin(), options.explain ? source_of(origin) : "");
        std::erase(notes, "");
        if (notes.empty()) {
            fmt::print("{}\n", content);
        } else {
            fmt::print("{:46}  {}\n", content,
                       paint("# " + joined(notes, "; "), Colour::dim, colour_));
        }
    }

    void text(const std::string& before, const Text& setting, const std::string& after = {},
              const std::string& note = {}) const {
        line(before + dump(edf::display(setting.value)) + after, setting.origin,
             {note, pending(setting.value, environment_.image.has_value())});
    }

    void list(std::string_view name, const std::vector<Text>& entries) const {
        if (entries.empty()) {
            return;
        }
        fmt::print("{} = [\n", name);
        for (const Text& entry : entries) {
            text("    ", entry, ",");
        }
        fmt::print("]\n");
    }

    void table(const std::string& name, const edf::Table& entries) const {
        if (!entries.empty()) {
            fmt::print("\n{}\n", paint("[" + name + "]", Colour::bold, colour_));
        }
        const auto is_bare = [](unsigned char letter) {
            return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
        };
        for (const auto& [key, setting] : entries) {
            text((std::all_of(key.begin(), key.end(), is_bare) ? key : dump(key)) + " = ", setting,
                 {}, name == "env" && edf::display(setting.value).empty() ? "unset" : "");
        }
    }

    const edf::Environment& environment_;
    bool colour_ = wants_colour(STDOUT_FILENO);
};

Json as_json(const edf::Environment& environment) {
    const edf::Environment shown = edf::preview(environment);
    Json out = to_json(shown, false);
    if (options.explain) {
        out["origins"] = to_json(shown, true);
    }
    return out;
}

void print_pod(const pod::Pod& pod, const edf::Environment& main) {
    const auto heading = [](pod::Member::Role role, const std::string& name, const Json& details) {
        const bool colour = wants_colour(STDOUT_FILENO);
        fmt::print("{}\n",
                   paint(fmt::format("# {} {}", pod::describe(role), name), Colour::bold, colour));
        for (const auto& entry : details.items()) {
            if (!entry.value().empty()) {
                fmt::print("{}\n", paint(fmt::format("# {}: {}", entry.key(), dump(entry.value())),
                                         Colour::dim, colour));
            }
        }
    };
    for (const pod::Member& member : pod.members) {
        heading(member.role, member.name, details_of(member));
        Printer(member.environment).print();
        fmt::print("\n");
    }
    heading(pod::Member::Role::main, pod.main_name,
            {{"volume_mounts", volume_mounts_of(pod.main_mounts)}});
    Printer(main).print();
}

/// What a step that is submitted from here gets besides, unless the image has files in its place.
runtime::Mounts unasked_here(const edf::Environment& environment, const edf::Context& context,
                             const edf::Site& site) {
    if (!environment.image) {
        return {};
    }
    return runtime::unasked_mounts({.variables = context.variables, .directory = context.directory},
                                   edf::preview(environment).mounts, site);
}

void print_unasked(const runtime::Mounts& mounts) {
    std::string text;
    for (edf::Mount mount : mounts) {
        mount.flags.clear();
        text += "\n#     " + dump(edf::to_string(mount));
    }
    if (!text.empty()) {
        fmt::print("\n{}\n",
                   paint("# Mounted unasked, where that hides no file of the image's:" + text,
                         Colour::dim, wants_colour(STDOUT_FILENO)));
    }
}

int render() {
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    const auto complete = [&](edf::Environment& environment) {
        environment = edf::apply_site(std::move(environment), site, context);
        edf::log_warnings(edf::advise(environment));
        edf::log_warnings(edf::unconfirmed_variables(environment));
        edf::log_warnings(edf::placeholders(environment));
    };
    pod::Definition definition = pod::load(options.name, context, site);
    edf::Environment& main = definition.main.environment;
    complete(main);
    if (definition.pod) {
        for (pod::Member& member : definition.pod->members) {
            complete(member.environment);
        }
    }
    const runtime::Mounts unasked = unasked_here(main, context, site);
    if (options.json || options.output == "json" || is_called_as_sarusctl()) {
        Json out = as_json(main);
        if (definition.pod) {
            out["pod"] = pod_json(*definition.pod, as_json);
        }
        out["unasked_mounts"] = Json::array();
        for (const edf::Mount& mount : unasked) {
            out["unasked_mounts"].push_back({{"source", mount.source}, {"target", mount.target}});
        }
        print_json(out);
        return 0;
    }
    if (definition.pod) {
        print_pod(*definition.pod, main);
    } else {
        Printer(main).print();
    }
    print_unasked(unasked);
    return 0;
}

const Registration registration({
    .name = "render",
    .group = "Environments",
    .summary = "Show an EDF with its bases merged and its variables expanded",
    .examples = {"brolga render train.toml", "brolga render --explain pytorch",
                 "brolga render --json train.toml | jq -r .image"},
    .arguments =
        {{"EDF", &options.name, "A path, a name on EDF_PATH, or a pod's manifest", "", true},
         {"--json", &options.json, "Print one JSON object"},
         {"--explain", &options.explain, "Say which file and line set each value"},
         {"-o,--output", &options.output, "The output's format", "", false, {"text", "json"}}},
    .run = [] { return with_output_format(options.output, render); },
});

}  // namespace
}  // namespace brolga::ctl

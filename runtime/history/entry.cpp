#include "runtime/history/entry.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/percent.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"
#include "join/save_target.hpp"
#include "runtime/common/toml_text.hpp"
#include "runtime/common/unshare.hpp"
#include "runtime/history/secrets.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/submit/options.hpp"

namespace brolga::runtime {

namespace {

constexpr int format_version = 1;

/// JSON holds only Unicode, and a path may hold any bytes.
std::string escaped(const std::string& text) {
    return percent_encode(text, [](unsigned char byte) { return byte <= 127; });
}

/// Calls `visit` with the key and the field of each text.
void for_each_text(auto& entry, const auto& visit) {
    visit("cluster", entry.cluster);
    visit("alias", entry.alias);
    visit("step", entry.step);
    visit("job_name", entry.job_name);
    visit("image", entry.image);
    visit("digest", entry.digest);
    visit("file_version", entry.file_version);
    visit("edf_name", entry.edf_name);
    visit("edf", entry.edf);
}

/// What names exactly this image, whatever its tag means later.
std::string fixed_source(const Request& request, const parallax::Image& image) {
    if (image.digest.empty()) {
        return image.name;
    }
    const std::string typed = edf::display(request.environment.image.value().value);
    // No registry has what was given a name here, or was set up.
    const std::string host = image.name.substr(0, image.name.find('/'));
    const bool is_a_registrys = host != image.name && host.find_first_of(".:") != std::string::npos;
    if (!edf::image_repository(typed) || !is_a_registrys || !request.environment.setup.empty()) {
        return image.digest;
    }
    std::string name = image.name.substr(0, image.name.find('@'));
    if (const size_t tag = name.find(':', name.rfind('/') + 1); tag != std::string::npos) {
        name.erase(tag);
    }
    // An index's digest serves every kind of processor.
    return name + "@" + (request.digest.empty() ? image.digest : request.digest);
}

std::string replaying_edf(const Request& request, const parallax::Image& image) {
    edf::Environment environment = request.environment;
    environment.image = {edf::escape(fixed_source(request, image))};
    std::string notes;
    for (const std::string& name : withhold_secrets(environment, image.config.env)) {
        notes += fmt::format("# The value of {} was not kept, so it comes from your shell.\n",
                             toml_string(name));
    }
    for (const edf::Setup& setup : environment.setup) {
        // Its commands may hold secrets.
        notes += fmt::format("# The image is the result of the [setup] in {}.\n",
                             toml_string(setup.origin.file));
    }
    if (request.remap_root) {
        notes += "# The job also had --container-remap-root.\n";
    }
    if (request.unshared != 0) {
        notes +=
            "# The job also had --container-unshare=" + namespace_list(request.unshared) + ".\n";
    }
    if (request.pod) {
        notes += fmt::format("# This is only the main container of the pod {}.\n",
                             toml_string(request.pod->file));
    }
    return notes + edf_text(environment);
}

}  // namespace

HistoryEntry describe_step(const join::Step& step, const Request& request,
                           const Container& container) {
    const Variables& job = step.variables;
    const parallax::Image& image = container.image;
    HistoryEntry entry{.cluster = value_or(job, "SLURM_CLUSTER_NAME"),
                       .job = step.job,
                       .step = step_label(step.step),
                       .job_name = value_or(job, "SLURM_JOB_NAME"),
                       .time = std::time(nullptr),
                       .image = image.name,
                       .digest = image.digest,
                       .edf_name = named_edf(request.job_options).value_or(""),
                       .edf = replaying_edf(request, image)};
    if (job.contains("SLURM_ARRAY_TASK_ID")) {
        entry.alias =
            value_or(job, "SLURM_ARRAY_JOB_ID") + "_" + value_or(job, "SLURM_ARRAY_TASK_ID");
    }
    if (struct stat file{}; image.digest.empty() && stat(image.path.c_str(), &file) == 0) {
        entry.file_version = join::file_version(file);
    }
    return entry;
}

std::string to_json(const HistoryEntry& entry) {
    nlohmann::json object{{"format", format_version}, {"job", entry.job}, {"time", entry.time}};
    for_each_text(entry,
                  [&](const char* key, const std::string& text) { object[key] = escaped(text); });
    return object.dump() + "\n";
}

std::optional<HistoryEntry> parse_history_entry(const std::string& text) {
    try {
        const auto object = nlohmann::json::parse(text);
        if (object.at("format") != format_version || !object.at("job").is_number_unsigned() ||
            !object.at("time").is_number_unsigned()) {
            return std::nullopt;
        }
        HistoryEntry entry{.job = object["job"], .time = object["time"]};
        for_each_text(entry, [&](const char* key, std::string& field) {
            field = percent_decode(object.at(key).get<std::string>()).value_or("");
        });
        return entry;
    } catch (const nlohmann::json::exception&) {
        return std::nullopt;
    }
}

}  // namespace brolga::runtime

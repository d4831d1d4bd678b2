#include "pod/variables.hpp"

#include <fmt/core.h>

#include "edf/limits.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::pod {

namespace {

void check_size(size_t bytes) {
    if (bytes > edf::limits::expanded_bytes) {
        throw Error(fmt::format("the variables expand beyond the limit of {} KiB",
                                edf::limits::expanded_bytes / 1024),
                    "put long text in a file, and use a hostPath");
    }
}

bool is_slurms(std::string_view name) {
    return edf::is_job_variable(name) &&
           name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == std::string::npos;
}

std::string field_value(const Yaml& reference, const std::string& pod_name) {
    const Yaml& path = reference.require("fieldPath");
    if (path.as_text() == "metadata.name") {
        return edf::escape(pod_name);
    }
    if (path.scalar == "spec.nodeName") {
        return "${SLURMD_NODENAME-localhost}";
    }
    throw Misread(path.line, "the field " + edf::brief(path.scalar) + " cannot be honoured",
                  "the fields are metadata.name and spec.nodeName; a value can use $(SLURM_JOB_ID) "
                  "and the like");
}

}  // namespace

std::string with_references(std::string_view text, const edf::Table& variables) {
    constexpr size_t longest_name = 256;
    std::string result;
    while (!text.empty()) {
        const size_t close =
            text.starts_with("$(") ? text.substr(0, longest_name).find(')') : std::string::npos;
        const std::string_view name = close != std::string::npos ? text.substr(2, close - 2) : "";
        size_t used = close + 1;
        if (const auto found = variables.find(name); found != variables.end()) {
            result += found->second.value;
        } else if (is_slurms(name)) {
            result += fmt::format("${{{0}-$$({0})}}", name);
        } else {
            result += text[0] == '$' ? "$$" : text.substr(0, 1);
            used = text.starts_with("$$") ? 2 : 1;
        }
        text.remove_prefix(used);
        check_size(result.size());
    }
    return result;
}

std::vector<std::string> words_of(const std::vector<Yaml>& list, const edf::Table& variables) {
    std::vector<std::string> words;
    size_t bytes = 0;
    for (const Yaml& word : list) {
        if (word.kind == Yaml::Kind::null) {
            throw Misread(word.line, "a word of the command is YAML's null", "put it in quotes");
        }
        words.push_back(with_references(word.as_text(), variables));
        check_size(bytes += words.back().size());
    }
    return words;
}

edf::Table read_variables(const Yaml& container, const std::string& pod_name,
                          const ConfigMaps& config_maps, Source& source) {
    edf::Table variables;
    size_t bytes = 0;
    const auto set = [&](const std::string& name, const std::string& value, const Yaml& place) {
        edf::verify_variable_name(name);
        check_size(bytes += name.size() + value.size());
        variables[name] = {value, source.origin(place.line)};
    };
    source.each(container.list("envFrom"), [&](const Yaml& entry) {
        source.check_fields(entry, {{Rule::accept, "configMapRef prefix"},
                                    {Rule::refuse, "secretRef", no_secrets}});
        if (const Yaml* reference = entry.find("configMapRef")) {
            source.check_fields(*reference, {{Rule::accept, "name optional"}});
            if (const Variables* data = config_maps.find(*reference)) {
                for (const auto& [key, value] : *data) {
                    set(entry.text("prefix") + key, edf::escape(value), entry);
                }
            }
        }
    });
    source.each(container.list("env"), [&](const Yaml& entry) {
        source.check_fields(entry, {{Rule::accept, "name value valueFrom"}});
        const std::string& name = entry.require("name").as_text();
        const Yaml* from = entry.find("valueFrom");
        if (from == nullptr) {
            set(name, with_references(entry.text("value"), variables), entry);
            return;
        }
        if (!entry.text("value").empty()) {
            throw Error(edf::brief(name) + " has both \"value\" and \"valueFrom\"");
        }
        source.check_fields(*from, {{Rule::accept, "configMapKeyRef fieldRef"},
                                    {Rule::refuse, "secretKeyRef", no_secrets},
                                    {Rule::refuse, "resourceFieldRef fileKeyRef",
                                     "a value can use $(SLURM_CPUS_ON_NODE) and the like"}});
        if (const Yaml* field = from->find("fieldRef")) {
            source.check_fields(*field, {{Rule::accept, "fieldPath apiVersion"}});
            set(name, field_value(*field, pod_name), entry);
        } else if (const Yaml* reference = from->find("configMapKeyRef")) {
            source.check_fields(*reference, {{Rule::accept, "name key optional"}});
            if (const std::string* value =
                    config_maps.find(*reference, reference->require("key"))) {
                set(name, edf::escape(*value), entry);
            }
        }
    });
    return variables;
}

}  // namespace brolga::pod

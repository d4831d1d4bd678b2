#include "ctl/apptainer/binds.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::ctl::apptainer {

namespace {

using Fields = std::vector<std::string>;

[[noreturn]] void refuse(std::string_view text, const std::string& reason) {
    throw UsageError(fmt::format("cannot mount {}: {}", quote(text), reason));
}

std::vector<Fields> bind_entries(std::string_view list) {
    std::vector<Fields> entries{{""}};
    for (size_t at = 0; at < list.size(); ++at) {
        const std::string_view pair = list.substr(at, 2);
        if (pair == "\\," || pair == "\\:") {
            entries.back().back() += list[++at];
        } else if (list[at] == ',') {
            entries.push_back({""});
        } else if (list[at] == ':') {
            entries.back().emplace_back();
        } else {
            entries.back().back() += list[at];
        }
    }
    std::erase(entries, Fields{""});
    return entries;
}

Fields csv_fields(std::string_view line) {
    Fields fields(1);
    bool is_quoted = false;
    for (size_t at = 0; at < line.size(); ++at) {
        if (is_quoted && line.substr(at, 2) == "\"\"") {
            fields.back() += line[++at];
        } else if (line[at] == '"') {
            is_quoted = !is_quoted;
        } else if (line[at] == ',' && !is_quoted) {
            fields.emplace_back();
        } else {
            fields.back() += line[at];
        }
    }
    if (is_quoted) {
        refuse(line, "a quotation mark is not closed");
    }
    return fields;
}

Bind checked(Bind bind, std::string_view text) {
    if (bind.source.empty()) {
        refuse(text, "the source is missing");
    }
    if (!bind.target.empty() && !bind.target.starts_with('/')) {
        refuse(text, fmt::format("the target {} is not an absolute path", quote(bind.target)));
    }
    return bind;
}

}  // namespace

std::vector<Bind> parse_binds(std::string_view list) {
    std::vector<Bind> binds;
    for (Fields& fields : bind_entries(list)) {
        const std::string text = joined(fields, ":");
        if (fields.size() > 3) {
            refuse(text, "it has too many colons");
        }
        fields.resize(3);
        if (!fields[2].empty() && fields[2] != "ro" && fields[2] != "rw") {
            refuse(text, "Brolga does not support the option " + quote(fields[2]));
        }
        binds.push_back(checked({fields[0], fields[1], fields[2] == "ro"}, text));
    }
    return binds;
}

Bind parse_mount(std::string_view line) {
    Bind bind;
    for (const std::string& field : csv_fields(line)) {
        const std::string key = field.substr(0, field.find('='));
        const std::string value = key == field ? "" : field.substr(key.size() + 1);
        if (key == "source" || key == "src") {
            bind.source = value;
        } else if (key == "target" || key == "destination" || key == "dst") {
            bind.target = value;
        } else if (field == "ro" || field == "readonly") {
            bind.read_only = true;
        } else if (field != "type=bind") {
            refuse(line, "Brolga does not support the option " + quote(field));
        }
    }
    if (bind.target.empty()) {
        refuse(line, "the target is missing");
    }
    return checked(bind, line);
}

}  // namespace brolga::ctl::apptainer

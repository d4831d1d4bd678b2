#include "pod/source.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "edf/lines.hpp"
#include "pod/limits.hpp"

namespace brolga::pod {

namespace {

/// Faults of typing that YAML would misread, or report far from their cause.
void refuse_odd_characters(const std::string& line, int number) {
    if (!is_utf8(line) || line.find('\0') != std::string::npos) {
        throw Misread(number, "the file is not UTF-8 text", "save it with the encoding UTF-8");
    }
    if (line.starts_with("```")) {
        throw Misread(number, "the line is a code fence from a web page or a chat", "remove it");
    }
    if (line.starts_with('\t') && !trim(line).empty() && !trim(line).starts_with('#')) {
        throw Misread(number, "YAML cannot be indented with tabs", "use spaces");
    }
    if (line.starts_with("\u00a0")) {
        throw Misread(number, "the line is indented with no-break spaces", "retype its spaces");
    }
}

}  // namespace

std::vector<Yaml> Source::read() {
    std::vector<Yaml> documents;
    attempt({}, [&] {
        const std::string path = file.starts_with('/') ? file : context.directory + "/" + file;
        lines_ = edf::lines_of(read_file(path, limits::file_bytes));
        for (size_t at = 0; at < lines_.size(); ++at) {
            refuse_odd_characters(lines_[at], static_cast<int>(at) + 1);
        }
        documents = parse_yaml(joined(lines_, "\n"));
    });
    return documents;
}

edf::Origin Source::origin(int line) const {
    // JSON is YAML too, and may have everything on one line.
    constexpr size_t longest_shown = 200;
    line = std::min(line, static_cast<int>(lines_.size()));
    const bool shown =
        line > 0 && lines_[line - 1].size() <= longest_shown && is_utf8(lines_[line - 1]);
    return {file, line, shown ? lines_[line - 1] : ""};
}

void Source::attempt(const Yaml& place, const std::function<void()>& step) {
    faults.attempt(origin(place.line), [&] {
        try {
            step();
        } catch (const Misread& fault) {
            const edf::Origin at = origin(fault.line());
            const bool has_odd_space = at.text.find("\u00a0") != std::string::npos;
            faults.add(at, fault.what(),
                       has_odd_space ? "the line holds a no-break space: retype its spaces"
                                     : fault.hint());
        }
    });
}

void Source::each(const std::vector<Yaml>& entries, const std::function<void(const Yaml&)>& step) {
    for (const Yaml& entry : entries) {
        attempt(entry, [&] { step(entry); });
    }
}

void Source::ignore(const Yaml& field, std::string_view reason) {
    warnings.push_back(edf::located(
        {file, field.line}, fmt::format("{} has no effect: {}", edf::brief(field.key), reason)));
}

void Source::check_fields(const Yaml& object, std::initializer_list<Rule> rules) {
    each(object.as_mapping(), [&](const Yaml& field) {
        std::vector<std::string> known;
        for (const Rule& rule : rules) {
            for (const std::string& entry : split(rule.names, ' ')) {
                known.push_back(entry.substr(0, entry.find('=')));
                if (known.back() != field.key) {
                    continue;
                }
                const bool asks_nothing =
                    field.is_empty() || entry == field.key + "=" + field.scalar;
                if (rule.treatment == Rule::warn && !asks_nothing) {
                    ignore(field, rule.reason);
                } else if (rule.treatment == Rule::refuse && !asks_nothing) {
                    throw Error(quote(field.key) + " cannot be honoured", std::string(rule.reason));
                }
                return;
            }
        }
        throw Error(fmt::format("unknown field {} in {}", edf::brief(field.key),
                                object.key.empty() ? "the document" : quote(object.key)),
                    edf::suggestion(field.key, known, "check its spelling and its indentation"));
    });
}

bool is_name(std::string_view name) {
    return !name.empty() && name.size() <= 63 &&
           name.find_first_not_of(
               "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") ==
               std::string::npos;
}

std::string name_in(const Yaml& object) {
    const Yaml& name = object.require("name");
    if (!is_name(name.as_text())) {
        throw Misread(name.line, edf::brief(name.scalar) + " cannot be a name",
                      "use up to 63 letters, digits, \"-\" and \"_\"");
    }
    return name.scalar;
}

std::string choice_in(const Yaml& object, std::string_view name,
                      const std::vector<std::string>& choices) {
    std::string text = object.text(name);
    if (!text.empty() && std::count(choices.begin(), choices.end(), text) == 0) {
        throw Misread(object.require(name).line,
                      fmt::format("{} cannot be {}", quote(name), edf::brief(text)),
                      edf::suggestion(text, choices, "it can be " + joined(choices, ", ")));
    }
    return text;
}

bool stays_within(std::string_view path) {
    const std::vector<std::string> parts = split(path, '/');
    return !path.starts_with('/') && path.find('\0') == std::string::npos &&
           std::count(parts.begin(), parts.end(), "..") == 0;
}

}  // namespace brolga::pod

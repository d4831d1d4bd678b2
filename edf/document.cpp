#include "edf/document.hpp"

#include <fmt/core.h>
#include <strings.h>
#include <toml++/toml.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/toml_depth.hpp"
#include "edf/limits.hpp"
#include "edf/lines.hpp"

namespace brolga::edf {

namespace {

using Kind = Node::Kind;

bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

struct Diagnosis {
    std::string cause;
    std::string hint;
};

/// What a person did to get this complaint from the parser.
Diagnosis diagnose(std::string_view line, std::string_view complaint) {
    const std::string_view value = trim(line.substr(std::min(line.find('='), line.size() - 1) + 1));
    const std::string cause = fmt::format("invalid TOML: {}", complaint);
    if (!is_utf8(line) || contains(line, std::string_view("\0", 1))) {
        return {"the file is not UTF-8 text", "save it with the encoding UTF-8"};
    }
    for (const char* curly : {"\u201c", "\u201d", "\u2018", "\u2019", "\u201e"}) {
        if (contains(line, curly)) {
            return {"curly quotes are not TOML", "retype them as straight quotes: \""};
        }
    }
    if (contains(line, "\u00a0") || contains(line, "\u200b")) {
        return {"the line holds a no-break or invisible space", "retype its spaces"};
    }
    if (trim(line) == "..." || value.starts_with("[...") || value == "...") {
        return {"\"...\" is a placeholder", "replace it with real entries, or remove it"};
    }
    if (line.starts_with("```")) {
        return {"the line is a code fence from a web page or a chat", "remove it"};
    }
    if (contains(complaint, "redefine")) {
        return {cause, "a key or a [table] may appear only once in a file"};
    }
    if (contains(complaint, "escape")) {
        return {cause, "write a backslash as \\\\, or put the value in 'single quotes'"};
    }
    if (contains(complaint, "expected comma")) {
        return {cause, "is a comma or the closing \"]\" missing, here or on the line before?"};
    }
    if (value == "True" || value == "False" || value == "TRUE" || value == "FALSE") {
        return {cause, "write true or false in lower case"};
    }
    if (trim(line).starts_with("export ") || !contains(line, "=")) {
        return {cause, "a setting is written as key = \"value\", and a comment starts with #"};
    }
    if (!contains(value, "\"") && !contains(value, "'")) {
        return {cause, "text goes in quotes, as in key = \"value\""};
    }
    return {cause, "check the line's quotes, commas and brackets"};
}

class Reader {
public:
    Reader(std::vector<std::string> lines, std::string file)
        : lines_(std::move(lines)), file_(std::move(file)) {}

    Node read(Faults& faults) {
        while (true) {
            try {
                const std::string text = joined(lines_, "\n") + "\n";
                if (const auto line = line_of_deep_key(text)) {
                    faults.add(origin(*line), deep_key_complaint(), "");
                    return {};
                }
                return convert(toml::parse(text), {}, 0);
            } catch (const toml::parse_error& error) {
                if (!record(error, faults)) {
                    return {};
                }
            }
        }
    }

private:
    /// Gives true if the line could be set aside, to find the errors after it.
    bool record(const toml::parse_error& error, Faults& faults) {
        size_t number = std::clamp<size_t>(error.source().begin.line, 1, lines_.size());
        // The parser decodes ahead of its position, so it misplaces an error of encoding.
        const auto garbled = std::find_if_not(lines_.begin(), lines_.end(), is_utf8);
        if (garbled != lines_.end()) {
            number = garbled - lines_.begin() + 1;
        }
        while (number > 1 && trim(lines_[number - 1]).empty()) {
            --number;
        }
        std::string& line = lines_[number - 1];
        const auto [cause, hint] = diagnose(line + " ", error.description());
        faults.add(origin(number), cause, hint);
        const bool stands_alone = garbled == lines_.end() && contains(line, "=") &&
                                  !contains(error.description(), "array") &&
                                  !contains(line, "\"\"\"") && !contains(line, "'''") &&
                                  contains(line, "[") == contains(line, "]");
        line.clear();
        return stands_alone;
    }

    Origin origin(size_t number) const {
        constexpr size_t longest = 200;
        Origin result{file_, static_cast<int>(number)};
        if (number >= 1 && number <= lines_.size()) {
            const std::string_view line = trim(lines_[number - 1]);
            result.text = line.substr(0, longest);
            result.text += line.size() > longest ? "..." : "";
            std::replace_if(
                result.text.begin(), result.text.end(),
                [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
        }
        return result;
    }

    /// A number or date as it was typed: 12.10 must not become 12.1.
    std::string as_typed(const toml::source_position& start) const {
        const std::string& line = lines_.at(start.line - 1);
        size_t at = 0;
        // Columns count characters, not bytes.
        for (size_t column = 0; at < line.size(); ++at) {
            if ((line[at] & 0xc0) != 0x80 && ++column == start.column) {
                break;
            }
        }
        return std::string(trim(line.substr(at, line.find_first_of(",]}#", at) - at)));
    }

    Node convert(const toml::node& value, std::string_view key, size_t depth) const {
        if (depth > limits::nesting) {
            throw Error(fmt::format("values are nested beyond the limit of {}", limits::nesting));
        }
        Node node{.key = std::string(key), .origin = origin(value.source().begin.line)};
        if (const auto* table = value.as_table()) {
            std::multimap<int, Node> by_line;
            for (const auto& [name, child] : *table) {
                by_line.emplace(child.source().begin.line, convert(child, name.str(), depth + 1));
            }
            for (auto& entry : by_line) {
                node.children.push_back(std::move(entry.second));
            }
        } else if (const auto* array = value.as_array()) {
            node.kind = Kind::array;
            for (const toml::node& child : *array) {
                node.children.push_back(convert(child, key, depth + 1));
            }
        } else if (const auto* text = value.as_string()) {
            node.kind = Kind::string;
            node.text = text->get();
        } else if (const auto* flag = value.as_boolean()) {
            node.kind = Kind::boolean;
            node.text = flag->get() ? "true" : "false";
        } else if (const auto* number = value.as_integer();
                   number != nullptr && number->flags() == toml::value_flags::none) {
            node.kind = Kind::integer;
            node.text = std::to_string(number->get());
        } else {
            node.kind = Kind::other;
            node.text = as_typed(value.source().begin);
        }
        return node;
    }

    std::vector<std::string> lines_;
    std::string file_;
};

}  // namespace

const std::string& Node::as_text() const {
    if (kind == Kind::array || kind == Kind::table) {
        throw Error(fmt::format("{} must be a string, not {}", brief(key),
                                kind == Kind::array ? "a list" : "a table"),
                    "write one value, in quotes");
    }
    if (text.find('\0') != std::string::npos) {
        throw Error(brief(key) + " cannot hold a NUL character");
    }
    return text;
}

bool Node::as_boolean() const {
    const bool on = strcasecmp(text.c_str(), "true") == 0 || text == "1";
    if (!on && strcasecmp(text.c_str(), "false") != 0 && text != "0") {
        throw Error(brief(key) + " must be true or false",
                    key == "entrypoint" ? "it only says whether the image's own entrypoint runs; "
                                          "give another program as the job's command"
                                        : fmt::format("write {0} = true or {0} = false", key));
    }
    return on;
}

std::vector<Setting<std::string>> Node::as_list() const {
    if (kind != Kind::array) {
        return {{as_text(), origin}};
    }
    std::vector<Setting<std::string>> entries;
    for (const Node& child : children) {
        if (child.kind == Kind::array || child.kind == Kind::table) {
            throw Error(fmt::format("each entry of {} must be a string", brief(key)),
                        fmt::format("write {} = [\"first\", \"second\"]", key));
        }
        entries.push_back({child.as_text(), child.origin});
    }
    return entries;
}

const std::vector<Node>& Node::as_table() const {
    if (kind != Kind::table) {
        throw Error(brief(key) + " must be a table",
                    fmt::format("write [{}] on a line, then a line of name = \"value\" for each "
                                "entry",
                                key));
    }
    return children;
}

Node parse_document(std::string text, const std::string& file, Faults& faults) {
    Node root;
    faults.attempt({file}, [&] { root = Reader(lines_of(std::move(text)), file).read(faults); });
    return root;
}

}  // namespace brolga::edf

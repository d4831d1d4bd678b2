#include "edf/template.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/faults.hpp"
#include "edf/limits.hpp"

namespace brolga::edf {

namespace {

using Form = Piece::Form;

bool starts_name(char letter) {
    return letter == '_' || (letter >= 'A' && letter <= 'Z') || (letter >= 'a' && letter <= 'z');
}

bool continues_name(char letter) {
    return starts_name(letter) || (letter >= '0' && letter <= '9');
}

void append_text(Template& pieces, std::string_view text) {
    if (text.empty()) {
        return;
    }
    if (pieces.empty() || pieces.back().form != Form::text) {
        pieces.emplace_back();
    }
    pieces.back().text += text;
}

bool take(std::string_view& rest, std::string_view prefix) {
    const bool found = rest.starts_with(prefix);
    rest.remove_prefix(found ? prefix.size() : 0);
    return found;
}

std::string take_name(std::string_view& rest) {
    if (rest.empty() || !starts_name(rest[0])) {
        return {};
    }
    std::string name(rest.begin(), std::find_if_not(rest.begin(), rest.end(), continues_name));
    rest.remove_prefix(name.size());
    return name;
}

Template parse_pieces(std::string_view& rest, size_t depth);

/// Reads what follows "${".
Piece parse_braced(std::string_view& rest, size_t depth) {
    if (depth >= limits::nesting) {
        throw Error(fmt::format("variables are nested beyond the limit of {}", limits::nesting));
    }
    const std::string_view start = rest;
    Piece piece{Form::braced, take_name(rest)};
    if (take(rest, ":-")) {
        piece.form = Form::if_empty;
    } else if (take(rest, "-")) {
        piece.form = Form::if_unset;
    }
    if (piece.has_fallback()) {
        piece.fallback = parse_pieces(rest, depth + 1);
    }
    if (!piece.text.empty() && take(rest, "}")) {
        return piece;
    }
    const size_t end = rest.find('}');
    const size_t length =
        end == std::string_view::npos ? end : start.size() - rest.size() + end + 1;
    const std::string shown = brief("${" + std::string(start.substr(0, length)));
    throw Error(end == std::string_view::npos ? shown + " has no closing \"}\""
                                              : shown + " is not a supported form of variable",
                "write ${NAME} or ${NAME:-default}, or $$ for a literal \"$\"");
}

Template parse_pieces(std::string_view& rest, size_t depth) {
    Template pieces;
    while (!rest.empty() && (depth == 0 || rest[0] != '}')) {
        if (!take(rest, "$")) {
            const size_t end = std::min(rest.find_first_of("$}", 1), rest.size());
            append_text(pieces, rest.substr(0, end));
            rest.remove_prefix(end);
        } else if (take(rest, "{")) {
            pieces.push_back(parse_braced(rest, depth));
        } else if (std::string name = take_name(rest); !name.empty()) {
            pieces.push_back({Form::bare, std::move(name)});
        } else if (depth > 0 && take(rest, "}")) {
            append_text(pieces, "}");
        } else {
            // "$$", or a "$" that starts no variable, as in "$(date)".
            take(rest, "$");
            append_text(pieces, "$");
        }
    }
    return pieces;
}

std::string write_pieces(const Template& pieces, bool nested) {
    std::string out;
    for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
        const auto next = piece + 1;
        const bool runs_on =
            next != pieces.end() && next->form == Form::text && continues_name(next->text[0]);
        if (piece->form == Form::text) {
            for (const char letter : piece->text) {
                out += letter == '$' || (nested && letter == '}') ? "$" : "";
                out += letter;
            }
        } else if (piece->form == Form::bare && !runs_on) {
            out += "$" + piece->text;
        } else {
            out += "${" + piece->text;
            out += piece->form == Form::if_empty ? ":-" : piece->form == Form::if_unset ? "-" : "";
            out += write_pieces(piece->fallback, true) + "}";
        }
    }
    return out;
}

/// The variable's value, unless its default applies.
const std::string* value_for(const Piece& piece, const Variables& variables) {
    const auto found = variables.find(piece.text);
    if (found == variables.end() || (piece.form == Form::if_empty && found->second.empty())) {
        return nullptr;
    }
    return &found->second;
}

void charge(size_t& used, size_t bytes) {
    used += bytes;
    if (used > limits::expanded_bytes) {
        throw Error(fmt::format("the value expands beyond the limit of {} KiB",
                                limits::expanded_bytes / 1024),
                    "put long text in a file, and mount that");
    }
}

std::optional<std::string> similar_variable(const std::string& name, const Variables& host,
                                            size_t slips) {
    std::vector<std::string> names;
    for (const auto& variable : host) {
        names.push_back(variable.first);
    }
    return name.size() > 3 ? closest(name, names, slips) : std::nullopt;
}

struct Substitution {
    const Variables& host;
    Scope scope;
    size_t used = 0;

    void add(const Template& pieces, Template& out) {
        for (const Piece& piece : pieces) {
            if (piece.form == Form::text) {
                add_text(piece.text, out);
            } else {
                add_variable(piece, out);
            }
        }
    }

    void add_text(std::string_view text, Template& out) {
        charge(used, text.size());
        append_text(out, text);
    }

    void add_variable(const Piece& piece, Template& out) {
        const std::string& name = piece.text;
        const std::string* value = value_for(piece, host);
        const bool open = is_job_variable(name)
                              ? value == nullptr || is_step_variable(name)
                              : scope == Scope::host_and_image && !is_user_variable(name);
        if (open) {
            Piece kept{piece.form, name};
            if (value != nullptr) {
                kept.form = piece.has_fallback() ? piece.form : Form::if_unset;
                add_text(*value, kept.fallback);
            } else {
                add(piece.fallback, kept.fallback);
            }
            out.push_back(std::move(kept));
        } else if (value != nullptr) {
            add_text(*value, out);
        } else if (piece.has_fallback()) {
            add(piece.fallback, out);
        } else {
            const auto meant = similar_variable(name, host, 2);
            throw Error(fmt::format("the variable {} is not defined", name),
                        meant ? fmt::format("did you mean ${{{}}}?", *meant)
                              : fmt::format("export it, give a default as in ${{{}:-default}}, or "
                                            "write $$ for a literal \"$\"",
                                            name));
        }
    }
};

std::string display_pieces(const Template& pieces) {
    std::string out;
    for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
        const bool from_host = piece->form == Form::if_unset && is_step_variable(piece->text);
        if (piece->form == Form::text) {
            out += piece->text;
        } else if (piece->has_fallback() && (from_host || !is_job_variable(piece->text))) {
            out += display_pieces(piece->fallback);
        } else {
            out += write_pieces({*piece}, false);
        }
    }
    return out;
}

void expand_pieces(const Template& pieces, const Variables& job, const Variables& image,
                   std::string& out) {
    for (const Piece& piece : pieces) {
        const std::string* value = &piece.text;
        if (piece.form != Form::text) {
            value = value_for(piece, is_job_variable(piece.text) ? job : image);
        }
        if (value == nullptr && piece.has_fallback()) {
            expand_pieces(piece.fallback, job, image, out);
            continue;
        }
        // A prolog may have given the job what the submitting host lacked.
        value = value != nullptr ? value : value_for(piece, job);
        if (value == nullptr) {
            throw Error(fmt::format("the variable {} is not defined {}", piece.text,
                                    is_job_variable(piece.text) ? "in this job"
                                                                : "by the host or the image"),
                        fmt::format("check its spelling, or give a default as in ${{{}:-default}}",
                                    piece.text));
        }
        size_t used = out.size();
        charge(used, value->size());
        out += *value;
    }
}

}  // namespace

Template parse_template(std::string_view text) {
    if (text.find('\0') != std::string_view::npos) {
        throw Error("a value cannot hold a NUL character");
    }
    return parse_pieces(text, 0);
}

std::string write_template(const Template& pieces) {
    return write_pieces(pieces, false);
}

std::string escape(std::string_view text) {
    return write_template({{Form::text, std::string(text)}});
}

std::optional<std::string> settled(std::string_view text) {
    const Template pieces = parse_template(text);
    if (pieces.empty()) {
        return "";
    }
    if (pieces.size() > 1 || pieces[0].form != Form::text) {
        return std::nullopt;
    }
    return pieces[0].text;
}

bool starts_with_variable(std::string_view text) {
    return text.size() > 1 && text[0] == '$' && (text[1] == '{' || starts_name(text[1]));
}

std::vector<std::string> split_template(std::string_view text, char separator) {
    std::vector<std::string> fields(1);
    for (const Piece& piece : parse_template(text)) {
        if (piece.form != Form::text) {
            fields.back() += write_template({piece});
            continue;
        }
        const std::vector<std::string> parts = split(piece.text, separator, true);
        fields.back() += escape(parts[0]);
        std::transform(parts.begin() + 1, parts.end(), std::back_inserter(fields), escape);
    }
    return fields;
}

std::vector<Piece> variables_in(const Template& pieces) {
    std::vector<Piece> found;
    for (const Piece& piece : pieces) {
        if (piece.form != Form::text) {
            found.push_back(piece);
            const std::vector<Piece> inner = variables_in(piece.fallback);
            found.insert(found.end(), inner.begin(), inner.end());
        }
    }
    return found;
}

bool is_user_variable(std::string_view name) {
    return name == "HOME" || name == "USER" || name == "LOGNAME" || name == "PWD";
}

std::string substitute(std::string_view text, const Variables& host, Scope scope) {
    Template out;
    Substitution{host, scope}.add(parse_template(text), out);
    return write_template(out);
}

std::string display(std::string_view text) {
    return display_pieces(parse_template(text));
}

std::string expand(std::string_view text, const Variables& job, const Variables& image) {
    std::string out;
    expand_pieces(parse_template(text), job, image, out);
    return out;
}

}  // namespace brolga::edf

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"
#include "edf/slurm_variables.hpp"

// Text with variables in it: $NAME, ${NAME}, ${NAME:-default}, ${NAME-default}, $$ for "$", and in
// a default $} for "}". An EDF is written this way, and so is what the submitting host leaves to a
// node, so a value is never mistaken for syntax however often it is passed on.
namespace brolga::edf {

struct Piece;
using Template = std::vector<Piece>;

struct Piece {
    enum class Form { text, bare, braced, if_unset, if_empty };

    Form form = Form::text;
    /// The text itself, or the variable's name.
    std::string text;
    Template fallback;

    bool has_fallback() const { return form == Form::if_unset || form == Form::if_empty; }
};

Template parse_template(std::string_view text);
std::string write_template(const Template& pieces);
/// The template that means exactly `text`.
std::string escape(std::string_view text);
/// The text of a template that has no variables left.
std::optional<std::string> settled(std::string_view text);
bool starts_with_variable(std::string_view text);
/// Splits at the separators that are outside variables.
std::vector<std::string> split_template(std::string_view text, char separator);
/// Every variable, those within defaults too.
std::vector<Piece> variables_in(const Template& pieces);

/// HOME and the like, which describe the user whatever the image says.
bool is_user_variable(std::string_view name);

/// Whose variables a value may use.
enum class Scope { host, host_and_image };

/// Fills in what `host` settles. What the job or the image may yet supply stays a variable, with
/// the host's value as its default. Throws for a variable that nobody can supply.
std::string substitute(std::string_view text, const Variables& host, Scope scope);
/// What the submitting host would make of a substituted template, for display.
std::string display(std::string_view text);
/// The final text of a substituted template.
std::string expand(std::string_view text, const Variables& job, const Variables& image);

}  // namespace brolga::edf

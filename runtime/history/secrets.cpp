#include "runtime/history/secrets.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "edf/template.hpp"

namespace brolga::runtime {

namespace {

bool matches(const char* pattern, const std::string& text, int flags = 0) {
    return fnmatch(pattern, text.c_str(), FNM_EXTMATCH | flags) == 0;
}

bool has_secret_name(const std::string& name) {
    return matches(
               "*@(TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE|PRIVATE|SIGNATURE|HOOK|_PAT|_PW|_"
               "PIN|DSN)*",
               name, FNM_CASEFOLD) &&
           !matches("*@(TOKENIZERS|TOKENS|_PATH)*", name);
}

/// Sixteen letters and digits in a row, with some of each, are no word.
bool has_random_run(std::string value) {
    std::replace_if(
        value.begin(), value.end(), [](unsigned char letter) { return std::isalnum(letter) == 0; },
        ' ');
    const std::vector<std::string> runs = split(value, ' ');
    return std::any_of(runs.begin(), runs.end(), [](const std::string& run) {
        return run.size() >= 16 && matches("*[0-9]*", run) && matches("*[a-zA-Z]*", run);
    });
}

/// A random string, a URL with a login or a query, an option for a credential, or a well-known
/// service's token.
bool has_secret_form(const std::string& value) {
    return has_random_run(value) || matches("*://*@([@?]|hook)*", value) ||
           matches("*@(token|secret|password|api?(_|-)key)[= :]*", value, FNM_CASEFOLD) ||
           matches("*@(Bearer |-----BEGIN )*", value) ||
           matches("@(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bp]-|AKIA|eyJ|nvapi-)*", value);
}

/// A key in base64 can start with a slash too, but has many more capitals.
bool is_path(const std::string& value) {
    const auto capitals = std::count_if(
        value.begin(), value.end(), [](unsigned char letter) { return std::isupper(letter) != 0; });
    return value.starts_with('/') && value.find_first_of("+=@ ") == std::string::npos &&
           (value.size() < 16 || capitals * 6 < std::ssize(value));
}

bool is_plainly_harmless(const std::string& value) {
    const bool is_word =
        value.size() <= 6 && matches("@(*([0-9.,])|*([A-Z])|true|false|on|off|yes|no)", value);
    return is_word || is_path(value);
}

std::string from_shell(std::string name, std::set<std::string>& needed) {
    std::replace_if(
        name.begin(), name.end(), [](unsigned char letter) { return std::isalnum(letter) == 0; },
        '_');
    return "${" + *needed.insert(std::move(name)).first + "}";
}

std::string without_shell_values(const std::string& text, const Variables& image,
                                 std::set<std::string>& needed) {
    std::string result;
    for (const edf::Piece& piece : edf::parse_template(text)) {
        const std::string& name = piece.text;
        const std::string value = edf::display(edf::write_template(piece.fallback));
        if (piece.form == edf::Piece::Form::text ||
            (edf::is_job_variable(name) && is_plainly_harmless(value))) {
            result += edf::write_template({piece});
        } else if (!value_or(image, name).empty()) {
            result += "${" + name + "}";
        } else {
            result += is_plainly_harmless(value) && !has_secret_name(name)
                          ? edf::escape(value)
                          : from_shell(name, needed);
        }
    }
    return result;
}

}  // namespace

std::set<std::string> withhold_secrets(edf::Environment& environment, const Variables& image) {
    std::set<std::string> needed;
    for (edf::Table* table : {&environment.env, &environment.annotations}) {
        for (auto& [name, setting] : *table) {
            std::set<std::string> used;
            const std::string kept = without_shell_values(setting.value, image, used);
            const std::string shown = edf::display(setting.value);
            // --container-env has no line, and takes the shell's value as it is.
            const bool is_shells = table == &environment.env && setting.origin.line == 0;
            const bool is_files_name =
                is_path(shown) && (!has_secret_name(name) || access(shown.c_str(), F_OK) == 0);
            if (!kept.empty() && !is_files_name &&
                (has_secret_name(name) || has_secret_form(kept) ||
                 (is_shells && !is_plainly_harmless(shown)))) {
                const bool is_one_variable = used.size() == 1 && kept == "${" + *used.begin() + "}";
                setting.value = from_shell(is_one_variable ? *used.begin() : name, needed);
            } else {
                setting.value = kept;
                needed.merge(used);
            }
        }
    }
    return needed;
}

}  // namespace brolga::runtime

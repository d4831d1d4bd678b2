#include "parallax/image_file/shell_text.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace brolga::parallax {

namespace {

constexpr int max_nesting = 8;
/// The kernel's limit on one argument or variable.
constexpr size_t max_word_size = 128 << 10;
constexpr size_t max_total_size = 2 << 20;

bool is_one_of(char letter, std::string_view set) {
    return set.find(letter) != std::string_view::npos;
}

/// A cursor in a script. Once it meets something that needs a real shell, it has `failed` and is at
/// the end.
class Scanner {
public:
    Scanner(std::string_view text, const Variables& variables)
        : text_(text), variables_(variables) {}

    bool at_end() const { return text_.empty(); }
    bool failed() const { return failed_; }
    void fail() {
        failed_ = true;
        text_ = {};
    }

    bool accept(std::string_view wanted) {
        const bool found = text_.starts_with(wanted);
        text_.remove_prefix(found ? wanted.size() : 0);
        return found;
    }

    void skip_blanks() {
        while (accept(" ") || accept("\t") || accept("\\\n")) {
        }
    }

    /// Passes a comment and the end of the line, if either is next.
    bool end_of_line() {
        skip_blanks();
        if (text_.starts_with('#')) {
            take(text_.find('\n'));
        }
        return accept("\n") || at_end();
    }

    std::string name() {
        const size_t length = text_.find_first_not_of(
            "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789");
        std::string result(take(length));
        if (result.empty() || is_one_of(result[0], "0123456789") || text_.starts_with("\\\n")) {
            fail();
        }
        return result;
    }

    /// Up to the first of `ends` that is not quoted.
    std::string word(std::string_view ends = " \t\n") {
        std::string result;
        while (!at_end() && !is_one_of(text_[0], ends)) {
            if (accept("'")) {
                result += take(text_.find('\''));
                expect("'");
            } else if (accept("$'")) {
                result += escaped_text();
            } else if (accept("\"")) {
                result += double_quoted();
            } else if (accept("\\")) {
                result += accept("\n") ? "" : take(1);
            } else if (accept("$")) {
                result += expansion();
            } else if (is_one_of(text_[0], "`;&|<>()*?[~")) {
                fail();
            } else {
                result += take(1);
            }
            check_size(result);
        }
        return result;
    }

private:
    std::string_view take(size_t count) {
        const std::string_view taken = text_.substr(0, count);
        text_.remove_prefix(taken.size());
        return taken;
    }

    void expect(std::string_view wanted) {
        if (!accept(wanted)) {
            fail();
        }
    }

    void check_size(const std::string& text) {
        if (text.size() > max_word_size) {
            fail();
        }
    }

    std::string double_quoted() {
        std::string result;
        while (!at_end() && text_[0] != '"') {
            if (accept("\\\n")) {
                continue;
            }
            if (text_.size() > 1 && text_[0] == '\\' && is_one_of(text_[1], "$`\"\\")) {
                result += take(2)[1];
            } else if (accept("$")) {
                result += expansion();
            } else if (accept("`")) {
                fail();
            } else {
                result += take(1);
            }
            check_size(result);
        }
        expect("\"");
        return result;
    }

    /// Bash's $'...', in which it quotes control characters.
    std::string escaped_text() {
        constexpr std::string_view letters = "abEefnrtv\\'\"";
        constexpr std::string_view meanings = "\a\b\033\033\f\n\r\t\v\\'\"";
        std::string result;
        while (!at_end() && text_[0] != '\'') {
            if (!accept("\\")) {
                result += take(1);
            } else if (!at_end() && is_one_of(text_[0], letters)) {
                result += meanings[letters.find(take(1)[0])];
            } else if (const auto code = parse_number<uint8_t>(take(3), 8); code && *code != 0) {
                result += static_cast<char>(*code);
            } else {
                fail();
            }
        }
        expect("'");
        return result;
    }

    std::string expansion() {
        const bool braced = accept("{");
        const auto variable = variables_.find(name());
        std::optional<std::string> value;
        if (variable != variables_.end()) {
            value = variable->second;
        }
        if (braced && accept(":-")) {
            if (++nesting_ > max_nesting) {
                fail();
            }
            std::string fallback = word("}");
            --nesting_;
            if (!value || value->empty()) {
                value = std::move(fallback);
            }
        }
        if (!value || (braced && !accept("}"))) {
            fail();
        }
        return value.value_or("");
    }

    std::string_view text_;
    const Variables& variables_;
    bool failed_ = false;
    int nesting_ = 0;
};

}  // namespace

std::optional<std::vector<std::string>> literal_words(std::string_view command) {
    const Variables none;
    Scanner scanner(command, none);
    std::vector<std::string> words;
    while (!scanner.end_of_line()) {
        words.push_back(scanner.word());
    }
    if (scanner.failed() || !scanner.at_end()) {
        return std::nullopt;
    }
    return words;
}

std::optional<Variables> apply_exports(std::string_view script, Variables variables) {
    Variables all = variables;
    Scanner scanner(script, all);
    size_t total_size = 0;
    while (!scanner.at_end()) {
        if (scanner.end_of_line()) {
            continue;
        }
        const bool exported = scanner.accept("export ");
        // A shell expands all of an export's values before it assigns any.
        Variables assigned;
        while (!scanner.end_of_line()) {
            const std::string name = scanner.name();
            if (scanner.accept("=")) {
                const std::string& value = assigned[name] = scanner.word();
                total_size += value.size();
            } else if (exported && all.contains(name) && scanner.word().empty()) {
                variables[name] = all[name];
            } else {
                scanner.fail();
            }
            if (total_size > max_total_size || (!exported && assigned.size() > 1)) {
                scanner.fail();
            }
        }
        for (const auto& [name, value] : assigned) {
            all[name] = value;
            if (exported || variables.contains(name)) {
                variables[name] = value;
            }
        }
    }
    if (scanner.failed()) {
        return std::nullopt;
    }
    return variables;
}

}  // namespace brolga::parallax

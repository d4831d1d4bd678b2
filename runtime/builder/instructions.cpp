#include "runtime/builder/instructions.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace brolga::runtime {

namespace {

constexpr size_t npos = std::string_view::npos;
using Lines = std::vector<std::string_view>;

bool is_blank(char c) {
    return c == ' ' || c == '\t' || c == '\r';
}

std::string upper_case(std::string_view text) {
    std::string result(text);
    std::transform(result.begin(), result.end(), result.begin(),
                   [](unsigned char letter) { return std::toupper(letter); });
    return result;
}

/// Each is a view of `text`, without the blanks at its end.
Lines lines_of(std::string_view text) {
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    Lines lines;
    size_t start = text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0;
    while (start < text.size()) {
        const size_t end = std::min(text.find('\n', start), text.size());
        std::string_view line = text.substr(start, end - start);
        while (!line.empty() && is_blank(line.back())) {
            line.remove_suffix(1);
        }
        lines.push_back(line);
        start = end + 1;
    }
    return lines;
}

char escape_character(const Lines& lines) {
    for (const std::string_view line : lines) {
        const size_t equals = line.find('=');
        if (!line.starts_with('#') || equals == npos) {
            break;
        }
        if (upper_case(trim(line.substr(1, equals - 1))) == "ESCAPE" &&
            trim(line.substr(equals + 1)) == "`") {
            return '`';
        }
    }
    return '\\';
}

bool is_ignored(std::string_view line) {
    return trim(line).empty() || trim(line)[0] == '#';
}

/// Splits at the blanks that are neither quoted nor escaped.
std::vector<InstructionWord> words_of(const InstructionWord& line, char escape) {
    std::vector<InstructionWord> words(1);
    char open_quote = 0;
    bool escaped = false;
    for (size_t index = 0; index < line.text.size(); ++index) {
        const char c = line.text[index];
        if (is_blank(c) && open_quote == 0 && !escaped) {
            words.emplace_back();
            continue;
        }
        if (!escaped && (c == open_quote || (open_quote == 0 && (c == '"' || c == '\'')))) {
            open_quote = open_quote == 0 ? c : '\0';
        }
        escaped = !escaped && c == escape && open_quote != '\'';
        words.back().text += c;
        words.back().offsets.push_back(line.offsets[index]);
    }
    std::erase_if(words, [](const InstructionWord& word) { return word.text.empty(); });
    return words;
}

/// The last line of the instruction's here-documents, given the last of the instruction itself.
size_t skip_here_documents(const Instruction& instruction, const Lines& lines, size_t last) {
    const std::string& keyword = instruction.keyword;
    if (keyword != "RUN" && keyword != "COPY" && keyword != "ADD") {
        return last;
    }
    for (const InstructionWord& word : instruction.words) {
        const size_t start = word.text.find_first_not_of("0123456789");
        if (start == npos || word.text.compare(start, 2, "<<") != 0) {
            continue;
        }
        std::string name = word.text.substr(start + 2);
        const bool is_indented = name.starts_with('-');
        name.erase(0, is_indented ? 1 : 0);
        std::erase_if(name, [](char c) { return c == '"' || c == '\''; });
        // With no line to end it, it is something else, such as a shift in the shell's arithmetic.
        for (size_t index = last + 1; index < lines.size() && !name.empty(); ++index) {
            if ((is_indented ? trim(lines[index]) : lines[index]) == name) {
                last = index;
                break;
            }
        }
    }
    return last;
}

class Expander {
public:
    Expander(std::string_view word, const Variables& variables, char escape)
        : rest_(word), variables_(variables), escape_(escape) {}

    /// To the end of the word, or within braces to the closing one.
    std::string text(int depth) {
        std::string result;
        char open_quote = 0;
        while (!rest_.empty() && result.size() < longest) {
            const char c = take(1)[0];
            if (c == '}' && depth > 0 && open_quote == 0) {
                break;
            }
            if (open_quote == 0 && (c == '"' || c == '\'')) {
                open_quote = c;
            } else if (open_quote != 0 && c == open_quote) {
                open_quote = 0;
            } else if (c == escape_ && open_quote != '\'') {
                result += take(1);
            } else if (c == '$' && open_quote != '\'' && depth < deepest) {
                result += variable(depth);
            } else {
                result += c;
            }
        }
        return result.substr(0, longest);
    }

private:
    /// No image has so long a name, and each ARG could double the one before.
    static constexpr size_t longest = 8192;
    static constexpr int deepest = 32;

    std::string_view take(size_t count) {
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        return taken;
    }

    bool skip(char c) { return rest_.starts_with(c) && !take(1).empty(); }

    /// What follows a "$".
    std::string variable(int depth) {
        const bool braced = skip('{');
        const auto end = std::find_if_not(rest_.begin(), rest_.end(), [](unsigned char c) {
            return std::isalnum(c) != 0 || c == '_';
        });
        const std::string name(take(static_cast<size_t>(end - rest_.begin())));
        std::string value = value_or(variables_, name);
        if (!braced || skip('}')) {
            return name.empty() ? "$" : value;
        }
        const bool colon = skip(':');
        const bool is_set = colon ? !value.empty() : variables_.contains(name);
        if (const bool is_default = skip('-'); is_default || skip('+')) {
            std::string alternative = text(depth + 1);
            return is_default != is_set ? alternative : value;
        }
        return "${" + name + (colon ? ":" : "");
    }

    std::string_view rest_;
    const Variables& variables_;
    char escape_;
};

}  // namespace

Instructions split_instructions(std::string_view text) {
    const Lines lines = lines_of(text);
    Instructions result{.escape = escape_character(lines)};
    InstructionWord joined_lines;
    int first_line = 0;
    for (size_t index = 0; index < lines.size(); ++index) {
        const std::string_view line = is_ignored(lines[index]) ? "" : lines[index];
        const bool continues = line.ends_with(result.escape);
        first_line = joined_lines.text.empty() ? static_cast<int>(index) + 1 : first_line;
        for (const char& c : line.substr(0, line.size() - (continues ? 1 : 0))) {
            joined_lines.text += c;
            joined_lines.offsets.push_back(static_cast<size_t>(&c - text.data()));
        }
        if ((continues || line.empty()) && index + 1 < lines.size()) {
            continue;
        }
        std::vector<InstructionWord> words = words_of(joined_lines, result.escape);
        joined_lines = {};
        if (!words.empty()) {
            result.list.push_back(
                {upper_case(words[0].text), {words.begin() + 1, words.end()}, first_line});
            const size_t last = skip_here_documents(result.list.back(), lines, index);
            result.list.back().has_here_document = last != index;
            index = last;
        }
    }
    return result;
}

std::string expand_word(std::string_view word, const Variables& variables, char escape) {
    return Expander(word, variables, escape).text(0);
}

}  // namespace brolga::runtime

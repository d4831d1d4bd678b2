#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"

// The lexical rules of a Containerfile: comments, continuations, here-documents, quotes and
// variables.
namespace brolga::runtime {

struct InstructionWord {
    /// As written, with its quotes.
    std::string text;
    /// Where each of its bytes is in the file. A continuation may lie between two of them.
    std::vector<size_t> offsets;
};

struct Instruction {
    /// In upper case.
    std::string keyword;
    std::vector<InstructionWord> words;
    int line = 0;
    bool has_here_document = false;
};

struct Instructions {
    /// The backslash, unless the file's "escape" directive chooses the backquote.
    char escape = '\\';
    std::vector<Instruction> list;
};

Instructions split_instructions(std::string_view text);

/// Removes quotes, and expands $NAME, ${NAME} and the forms with "-", "+", ":-" and ":+". Any other
/// "${" stays as it is.
std::string expand_word(std::string_view word, const Variables& variables, char escape);

}  // namespace brolga::runtime

#include "runtime/keeper/container/hook_log.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

void relay_hook_log(const std::string& path) {
    const auto text = path.empty() ? std::nullopt : read_file_if_exists(path, 1 << 20);
    std::vector<Error> errors;
    bool in_error = false;
    for (const std::string& line : split(text.value_or(""), '\n')) {
        if (line.starts_with("error: ")) {
            errors.emplace_back(line.substr(7));
            in_error = true;
        } else if (in_error && line.starts_with("hint: ")) {
            errors.back() = Error(errors.back().what(), line.substr(6));
        } else if (in_error && !line.starts_with("warning: ")) {
            errors.back() = Error(errors.back().what() + ("\n" + line), errors.back().hint());
        } else {
            in_error = false;
            fmt::print(stderr, "{}\n", line);
        }
    }
    if (!errors.empty()) {
        throw ErrorList(std::move(errors));
    }
}

}  // namespace brolga::runtime

#include "edf/environment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"
#include "edf/faults.hpp"
#include "edf/limits.hpp"

namespace brolga::edf {

Context current_context() {
    Context context{current_variables()};
    std::error_code removed;
    context.directory = std::filesystem::current_path(removed);
    if (removed) {
        context.directory = value_or(context.variables, "PWD", "/");
    }
    return context;
}

std::string Origin::to_string() const {
    return line > 0 ? fmt::format("{}:{}", file, line) : file;
}

bool Mount::has_flag(std::string_view flag) const {
    return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

bool Environment::switched_on(std::string_view annotation) const {
    const auto found = annotations.find(annotation);
    return found != annotations.end() && found->second.value == "true";
}

Error located(const Origin& origin, const std::string& message, const std::string& hint) {
    std::string text = origin.is_default() ? message : origin.to_string() + ": " + message;
    if (!origin.text.empty()) {
        text += fmt::format("\n{:5} | {}", origin.line, origin.text);
    }
    return Error(text, hint);
}

std::string brief(std::string_view text) {
    constexpr size_t longest = 300;
    return text.size() > longest ? quote(text.substr(0, longest)) + "..." : quote(text);
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates,
                       const std::string& otherwise) {
    const auto meant = closest(word, candidates, word.size() > 3 ? 2 : 1);
    return meant ? "did you mean " + quote(*meant) + "?" : otherwise;
}

void Faults::add(const Origin& origin, const std::string& message, const std::string& hint) {
    const Error error = located(origin, message, hint);
    const auto same = [&](const auto& other) {
        return std::string_view(other.second.what()) == error.what();
    };
    // A base that is named twice has its faults twice.
    if (std::none_of(found_.begin(), found_.end(), same)) {
        found_.emplace_back(origin, error);
    }
    if (found_.size() >= limits::faults) {
        std::vector<Error> errors = sorted();
        errors.emplace_back(fmt::format("stopped after {} errors", limits::faults));
        throw ErrorList(std::move(errors));
    }
}

void Faults::attempt(const Origin& origin, const std::function<void()>& step) {
    try {
        step();
    } catch (const ErrorList&) {
        throw;
    } catch (const Error& error) {
        add(origin, error.what(), error.hint());
    }
}

std::vector<Error> Faults::sorted() const {
    std::multimap<std::pair<std::string, int>, const Error*> by_place;
    for (const auto& [origin, error] : found_) {
        by_place.emplace(std::pair(origin.file, origin.line), &error);
    }
    std::vector<Error> errors;
    errors.reserve(by_place.size());
    for (const auto& [place, error] : by_place) {
        errors.push_back(*error);
    }
    return errors;
}

void Faults::raise() const {
    if (!found_.empty()) {
        throw ErrorList(sorted());
    }
}

}  // namespace brolga::edf

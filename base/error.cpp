#include "base/error.hpp"

#include <cstdio>
#include <system_error>

#include "base/log.hpp"
#include "base/report.hpp"

namespace brolga {

namespace {

std::string all_messages(const std::vector<Error>& errors) {
    std::string text;
    for (const Error& error : errors) {
        text += text.empty() ? "" : "\n";
        text += error.what();
    }
    return text;
}

}  // namespace

SystemError::SystemError(const std::string& action, int code, std::string hint)
    : Error(action + ": " + std::generic_category().message(code), std::move(hint)), code_(code) {}

ErrorList::ErrorList(std::vector<Error> errors)
    : Error(all_messages(errors)), errors_(std::move(errors)) {}

std::string describe(const std::exception& error, bool colour) {
    if (const auto* list = dynamic_cast<const ErrorList*>(&error)) {
        std::string text;
        for (const Error& each : list->errors()) {
            text += describe(each, colour);
        }
        return text;
    }
    if (const auto explained = explain_exhaustion(error)) {
        return describe(*explained, colour);
    }
    std::string text = paint("error:", Colour::red, colour) + " " + error.what() + "\n";
    const auto* ours = dynamic_cast<const Error*>(&error);
    if (ours != nullptr && !ours->hint().empty()) {
        text += paint("hint:", Colour::cyan, colour) + " " + ours->hint() + "\n";
    }
    return text;
}

int guarded_main(const std::function<int()>& body) noexcept {
    try {
        const int status = body();
        if (std::fflush(stdout) != 0) {
            throw SystemError("cannot write to standard output");
        }
        return status;
    } catch (const std::exception& error) {
        report_error(error);
        return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
    }
}

}  // namespace brolga

#include "join/message.hpp"

#include "base/report.hpp"

namespace brolga::join {

OtherRelease::OtherRelease()
    : Error("Brolga on this node is of another release than when the job started its container",
            "submit the job again; if Brolga has not been upgraded, ask an admin to run \"brolga "
            "doctor\"") {}

wire::Words failure(const std::exception& error) {
    if (const auto explained = explain_exhaustion(error)) {
        return failure(*explained);
    }
    wire::Words words{"failure"};
    if (const auto* list = dynamic_cast<const ErrorList*>(&error)) {
        for (const Error& each : list->errors()) {
            words.insert(words.end(), {each.what(), each.hint()});
        }
    } else {
        const auto* ours = dynamic_cast<const Error*>(&error);
        words.insert(words.end(), {error.what(), ours != nullptr ? ours->hint() : ""});
    }
    return words;
}

void check_answer(const wire::Words& answer) {
    if (answer.empty() || answer[0] != "failure") {
        return;
    }
    std::vector<Error> errors;
    for (size_t at = 1; at + 1 < answer.size(); at += 2) {
        errors.emplace_back(answer[at], answer[at + 1]);
    }
    throw ErrorList(std::move(errors));
}

wire::Words unpack_words(std::string_view bytes) {
    auto words = wire::unpack(bytes);
    if (!words) {
        throw OtherRelease();
    }
    return std::move(*words);
}

}  // namespace brolga::join

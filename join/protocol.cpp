#include "join/protocol.hpp"

#include <array>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/report.hpp"
#include "base/text.hpp"

namespace brolga::join {

namespace {

[[noreturn]] void misunderstood() {
    throw Error("Brolga's programs on this node do not understand each other",
                "they may be of different releases: ask an admin to run \"brolga doctor\"");
}

}  // namespace

wire::Words encode(const Step& step) {
    return {"step",
            std::to_string(step.job),
            std::to_string(step.step),
            step.request,
            step.site_directory,
            pack_variables(step.variables),
            step.directory,
            step.command,
            step.task_prolog,
            step.temporary_directory,
            wire::pack(step.arguments)};
}

Step decode_step(const wire::Words& words) {
    expect(words, "step", 9);
    return {.job = parse_number<uint32_t>(words[1]).value_or(0),
            .step = parse_number<uint32_t>(words[2]).value_or(0),
            .request = words[3],
            .site_directory = words[4],
            .variables = unpack_variables(words[5]),
            .directory = words[6],
            .command = words[7],
            .task_prolog = words[8],
            .temporary_directory = words[9],
            // A slurmstepd that was started before an upgrade sends none.
            .arguments = words.size() > 10 ? unpack_words(words[10]) : wire::Words()};
}

SocketPair make_socket_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw SystemError("cannot make a socket pair");
    }
    return {Fd(ends[0]), Fd(ends[1])};
}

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
    if (answer.at(0) != "failure") {
        return;
    }
    std::vector<Error> errors;
    for (size_t at = 1; at + 1 < answer.size(); at += 2) {
        errors.emplace_back(answer[at], answer[at + 1]);
    }
    throw ErrorList(std::move(errors));
}

std::string pack_variables(const Variables& variables) {
    return wire::pack(variable_entries(variables));
}

Variables unpack_variables(std::string_view bytes) {
    return parse_variables(unpack_words(bytes));
}

wire::Words unpack_words(std::string_view bytes) {
    auto words = wire::unpack(bytes);
    if (!words) {
        misunderstood();
    }
    return std::move(*words);
}

void expect(const wire::Words& words, std::string_view kind, size_t count) {
    if (words.empty()) {
        misunderstood();
    }
    check_answer(words);
    // More words are allowed, so that a running step outlives an upgrade that adds some.
    if (words[0] != kind || words.size() <= count) {
        misunderstood();
    }
}

std::string pack_table(const Variables& table) {
    wire::Words words;
    for (const auto& [key, value] : table) {
        words.insert(words.end(), {key, value});
    }
    return wire::pack(words);
}

Variables unpack_table(std::string_view bytes) {
    const wire::Words words = unpack_words(bytes);
    Variables table;
    for (size_t at = 0; at + 1 < words.size(); at += 2) {
        table[words[at]] = words[at + 1];
    }
    return table;
}

std::string node_name(const Variables& variables) {
    return value_or(variables, "SLURMD_NODENAME", host_name());
}

std::optional<std::string> without_batch_guard(const Variables& variables) {
    const std::string_view guard = batch_guard_value;
    const auto found = variables.find(batch_guard_variable);
    if (found == variables.end() || found->second == guard) {
        return std::nullopt;
    }
    return found->second.substr(found->second.starts_with(guard) ? guard.size() : 0);
}

}  // namespace brolga::join

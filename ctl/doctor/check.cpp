// What every check is made with.

#include <fmt/core.h>

#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/doctor/doctor.hpp"

namespace brolga::ctl::doctor {

using namespace std::chrono_literals;

bool Check::run(Findings& findings, const std::string& name,
                const std::function<void(Check&)>& body) {
    Check check(findings, name);
    check.attempt([&] { body(check); });
    return !check.failed_;
}

void Check::attempt(const std::function<void()>& part) {
    try {
        part();
    } catch (const ErrorList& list) {
        for (const Error& error : list.errors()) {
            add(Status::error, error.what(), error.hint());
        }
    } catch (const Error& error) {
        add(Status::error, error.what(), error.hint());
    } catch (const std::exception& error) {
        add(Status::error, error.what());
    }
}

void Check::warn(const std::string& message, const std::string& fix) {
    add(Status::warning, message, fix);
}

void Check::skip(const std::string& why) {
    add(Status::skipped, why);
}

void Check::pass(const std::string& message) {
    if (!failed_) {
        add(Status::ok, message);
    }
}

void Check::add(Status status, const std::string& message, const std::string& fix) {
    const bool is_error = status == Status::error;
    failed_ = failed_ || is_error;
    findings_.push_back({host_name(), name_, status, message,
                         is_error && fix.empty() ? "correct what the message names" : fix});
}

Output ask(const std::vector<std::string>& argv) {
    log::debug(shell_words(argv));
    return run({.argv = argv, .env = current_variables()}, Deadline::after(30s));
}

Error complaint(const std::string& context, const Output& output, const std::string& fix) {
    std::vector<std::string> said;
    std::vector<std::string> fixes;
    for (std::string line : split(output.err, '\n')) {
        for (const std::string_view prefix : {"brolga: ", "error: "}) {
            line.erase(0, line.starts_with(prefix) ? prefix.size() : 0);
        }
        if (!line.starts_with("hint: ")) {
            said.push_back(line);
        } else if (line.find("brolga doctor") == std::string::npos) {
            fixes.push_back(line.substr(6));
        }
    }
    fixes.push_back(fix);
    const std::string status = fmt::format("exit status {}", output.status);
    return Error(context + ": " + (said.empty() ? status : joined(said, "\n")),
                 joined(fixes, "; "));
}

std::string find_tool(const std::string& name) {
    const std::string path = value_or(current_variables(), "PATH") + ":" + std::string(system_path);
    return find_program(name, path).value_or("");
}

}  // namespace brolga::ctl::doctor

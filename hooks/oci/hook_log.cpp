#include "hooks/oci/hook_log.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "hooks/oci/handover.hpp"

namespace brolga::hooks {

namespace {

/// It has a line of JSON for each report.
std::string log_file(const std::string& state_directory) {
    return state_directory + "/hooks.log";
}

void show(const Report& report) {
    if (report.kind == Report::Kind::error) {
        report_error(Error(report.text, report.hint));
    } else {
        (report.kind == Report::Kind::warning ? log::warn : log::info)(report.text);
    }
}

}  // namespace

void tell_user(const std::string& state_directory, const Report& report) {
    if (state_directory.empty()) {
        const Fd podman = open_process(getppid());
        const Fd users(static_cast<int>(syscall(SYS_pidfd_getfd, podman.get(), STDERR_FILENO, 0)));
        // Where that is not allowed, our own stays.
        const Fd own(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3));
        dup2(users.get(), STDERR_FILENO);
        show(report);
        dup2(own.get(), STDERR_FILENO);
        return;
    }
    write_all(open_file(log_file(state_directory), O_WRONLY | O_APPEND).get(),
              to_text({{"kind", report.kind}, {"text", report.text}, {"hint", report.hint}}) + "\n",
              "the hooks' log");
}

void tell_user(const std::string& state_directory, const std::exception& failure) {
    const auto* ours = dynamic_cast<const Error*>(&failure);
    const Error error =
        ours != nullptr ? *ours : explain_exhaustion(failure).value_or(Error(failure.what()));
    tell_user(state_directory, {Report::Kind::error, error.what(), error.hint()});
}

void clear_hook_log(const std::string& state_directory) {
    write_file(log_file(state_directory), "");
}

void relay_hook_log(const std::string& state_directory) {
    const auto text = read_file_if_exists(log_file(state_directory), 1 << 20);
    std::vector<Error> errors;
    for (const std::string& line : split(text.value_or(""), '\n')) {
        // A hook that was killed may have left half a line.
        const auto record = nlohmann::json::parse(line, nullptr, false);
        if (!record.is_object()) {
            continue;
        }
        const Report report{record.at("kind"), record.at("text"), record.at("hint")};
        if (report.kind == Report::Kind::error) {
            errors.emplace_back(report.text, report.hint);
        } else {
            show(report);
        }
    }
    if (!errors.empty()) {
        throw ErrorList(std::move(errors));
    }
}

}  // namespace brolga::hooks

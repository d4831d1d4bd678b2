#pragma once

#include <cerrno>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace brolga {

/// A failure that a person will read: what went wrong and where, then what to do about it.
/// The message may go on over several lines, for instance to show the line at fault.
class Error : public std::runtime_error {
public:
    explicit Error(const std::string& message, std::string hint = {})
        : std::runtime_error(message), hint_(std::move(hint)) {}
    const std::string& hint() const { return hint_; }

private:
    std::string hint_;
};

/// A failed system call. The message is "`action`: <the text for errno>".
class SystemError : public Error {
public:
    explicit SystemError(const std::string& action, int code = errno, std::string hint = {});
    int code() const { return code_; }

private:
    int code_;
};

/// A wrong command line, which gives exit status 2.
class UsageError : public Error {
public:
    using Error::Error;
};

/// Several failures that are reported together, such as all those in one file.
class ErrorList : public Error {
public:
    explicit ErrorList(std::vector<Error> errors);
    const std::vector<Error>& errors() const { return errors_; }

private:
    std::vector<Error> errors_;
};

/// The "error:" and "hint:" lines for any exception, each ending in a newline.
std::string describe(const std::exception& error, bool colour = false);

/// The guard for every `main`: prints what `body` throws, and gives the exit status.
int guarded_main(const std::function<int()>& body) noexcept;

}  // namespace brolga

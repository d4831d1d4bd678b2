#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "edf/environment.hpp"

namespace brolga::edf {

/// "FILE:LINE: message", followed by the line itself if it is known.
Error located(const Origin& origin, const std::string& message, const std::string& hint = {});

/// `quote`, cut short if the text is long.
std::string brief(std::string_view text);
/// "did you mean ...?" if `word` is close to a candidate, else `otherwise`.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates,
                       const std::string& otherwise = {});

/// Gathers errors, so that a user learns of all of them at once.
class Faults {
public:
    /// Throws them all when there are too many to be of use.
    void add(const Origin& origin, const std::string& message, const std::string& hint = {});
    /// Runs `step`, and records at `origin` the Error that it throws. An ErrorList passes through.
    void attempt(const Origin& origin, const std::function<void()>& step);
    /// Throws them as an ErrorList, in the order of their lines, if there are any.
    void raise() const;
    std::vector<Error> sorted() const;

private:
    std::vector<std::pair<Origin, Error>> found_;
};

}  // namespace brolga::edf

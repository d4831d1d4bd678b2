#pragma once

#include <functional>
#include <string>

#include "base/variables.hpp"

namespace brolga::runtime {

/// What is known about the paths that variables name.
struct PathTests {
    /// Whether the container has a path, or a mount in which it could appear.
    std::function<bool(const std::string&)> container_has;
    std::function<bool(const std::string&)> host_has;
};

/// Those of the job's variables that set up software of the host which the container lacks, such as
/// a module's or conda's, each with the reason. They would lead the image's own programs astray.
/// A variable that names data stays, as a program should fail rather than do without it.
Variables host_software_variables(const Variables& job, const std::string& container_path,
                                  const PathTests& tests);

}  // namespace brolga::runtime

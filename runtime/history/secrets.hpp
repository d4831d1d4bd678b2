#pragma once

#include <set>
#include <string>

#include "edf/environment.hpp"

namespace brolga::runtime {

/// Rewrites an unresolved environment's variables and annotations so that it holds no secret, and
/// otherwise no longer depends on the submitting shell. Gives the variables that it now needs from
/// a shell.
///
/// A secret cannot be told by its name alone, so a value that came from the shell is kept only if
/// it is a path, a number or a switch. One that was typed in the EDF is kept unless its name or its
/// form is that of a credential.
std::set<std::string> withhold_secrets(edf::Environment& environment, const Variables& image);

}  // namespace brolga::runtime

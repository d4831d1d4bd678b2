#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/variables.hpp"
#include "runtime/common/account.hpp"

// What every container gets in its writable layer before it starts. The image's links are followed
// within its root, never outside.
namespace brolga::runtime {

/// Makes the user known by name, in place of whoever has that name or id in the image.
void add_account(int root, const Account& account, const std::string& home);

/// Makes the directories that programs expect to write to, and gives their paths.
std::vector<std::string> add_scratch_directories(int root, const Variables& variables);

/// Puts stand-ins for Slurm's commands where a shell finds them.
void add_slurm_commands(int root);

}  // namespace brolga::runtime

#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "runtime/common/account.hpp"

// What every container gets in its writable layer before it starts. The image's links are followed
// within its root, never outside.
namespace brolga::runtime {

/// Makes the user known by name, in place of whoever has that name or id in the image.
void add_account(int root, const Account& account, const std::string& home);

/// Makes /tmp, /var/tmp and these other directories that programs write to. Gives the outermost.
std::vector<std::string> add_scratch_directories(int root, std::vector<std::string> paths);

/// apt fetches as another user, and checks that it has become that user. This tells it to stay
/// root.
void let_apt_stay_root(int root);

/// Puts stand-ins for Slurm's commands where a shell finds them.
void add_slurm_commands(int root);

}  // namespace brolga::runtime

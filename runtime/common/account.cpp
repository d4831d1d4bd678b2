#include "runtime/common/account.hpp"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

namespace brolga::runtime {

Account own_account() {
    Account account{.uid = getuid(), .gid = getgid()};
    // A node need not know its users: Slurm can supply the ids alone.
    const passwd* user = getpwuid(account.uid);
    account.name = user != nullptr ? user->pw_name : "user" + std::to_string(account.uid);
    account.home = user != nullptr ? user->pw_dir : "/home/" + account.name;
    const group* primary = getgrgid(account.gid);
    account.group = primary != nullptr ? primary->gr_name : "group" + std::to_string(account.gid);
    return account;
}

}  // namespace brolga::runtime

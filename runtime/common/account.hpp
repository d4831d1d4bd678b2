#pragma once

#include <sys/types.h>

#include <string>

namespace brolga::runtime {

struct Account {
    uid_t uid = 0;
    gid_t gid = 0;
    std::string name;
    std::string group;
    std::string home;
};

/// The calling user. Ask before entering a user namespace, where the ids are others.
Account own_account();

}  // namespace brolga::runtime

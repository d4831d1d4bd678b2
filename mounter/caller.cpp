#include "mounter/caller.hpp"

#include <grp.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <climits>

#include "base/error.hpp"
#include "base/wire.hpp"

namespace brolga::mounter {

namespace {

void set_file_ids(uid_t uid, gid_t gid) {
    // These calls report no failure, only the value that they found.
    setfsgid(gid);
    setfsuid(uid);
    if (static_cast<gid_t>(setfsgid(gid)) != gid || static_cast<uid_t>(setfsuid(uid)) != uid) {
        throw SystemError("cannot change the right to files", EPERM);
    }
}

}  // namespace

Caller caller_on(int socket) {
    const ucred peer = wire::peer_of(socket);
    std::vector<gid_t> groups(NGROUPS_MAX);
    socklen_t size = groups.size() * sizeof(gid_t);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) {
        throw SystemError("cannot tell who is asking");
    }
    groups.resize(size / sizeof(gid_t));
    return {peer.uid, peer.gid, std::move(groups)};
}

void with_file_rights_of(const Caller& caller, const std::function<void()>& body) {
    if (setgroups(caller.groups.size(), caller.groups.data()) != 0) {
        throw SystemError("cannot take the user's groups");
    }
    set_file_ids(caller.uid, caller.gid);
    body();
    set_file_ids(0, 0);
}

void become(const Caller& caller) {
    if (setresgid(caller.gid, caller.gid, caller.gid) != 0 ||
        setresuid(caller.uid, caller.uid, caller.uid) != 0) {
        throw SystemError("cannot drop to the user");
    }
}

}  // namespace brolga::mounter

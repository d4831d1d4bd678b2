#include <fcntl.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

#include "guest/guest.hpp"

namespace brolga::guest {

int make_read_only(const char* root) {
    mount_attr attributes{.attr_set = MOUNT_ATTR_RDONLY};
    if (syscall(SYS_mount_setattr, AT_FDCWD, root, 0, &attributes, sizeof attributes) != 0) {
        std::perror("brolga-guest: cannot make the container's root read-only");
        return 1;
    }
    return 0;
}

}  // namespace brolga::guest

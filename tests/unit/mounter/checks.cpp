#include <sys/stat.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "join/protocol.hpp"
#include "mounter/caller.hpp"
#include "mounter/site_file.hpp"

using namespace brolga;
using namespace brolga::mounter;
using Catch::Contains;
namespace fs = std::filesystem;

namespace {

/// A store that only its owner, who runs the test, can change.
struct Site {
    Site() {
        fs::create_directories(store + "/images");
        write_file(file, "image", 0644);
        chmod(store.c_str(), 0755);
        chmod((store + "/images").c_str(), 0755);
    }

    std::string read() const {
        return read_all(open_site_file(stores, "images/a.sqsh").get(), 99, "the image");
    }

    // Every directory above a store counts, and those above $TMPDIR may be anyone's.
    TemporaryDirectory top{fs::canonical("/tmp")};
    std::string store = top.path() + "/store";
    std::string file = store + "/images/a.sqsh";
    SiteStores stores{{store}, getuid()};
};

}  // namespace

TEST_CASE("the mounter's arguments are absolute paths and an account that exists") {
    const SiteStores stores = parse_site_stores({"/a", "owner=nobody", "/b"});
    CHECK(stores.paths == std::vector<std::string>{"/a", "/b"});
    CHECK(stores.owner != 0);
    CHECK(parse_site_stores({"/a"}).owner == 0);
    for (const char* wrong : {"store", "owner=", "owner=no-such-account"}) {
        CHECK_THROWS_WITH(parse_site_stores({wrong}), Contains(wrong));
    }
}

TEST_CASE_METHOD(Site, "a file comes from the first sound store that has it") {
    fs::create_directory_symlink(store, top.path() + "/link");
    stores.paths = {top.path() + "/absent", top.path() + "/link", store};
    CHECK(read() == "image");
    stores.paths.pop_back();
    CHECK_THROWS_WITH(read(), Contains("/link\" is a symbolic link"));
    stores.paths.pop_back();
    CHECK_THROWS_WITH(read(), Contains("none of the stores"));
}

TEST_CASE_METHOD(Site, "nothing on the way to the file may be writable by others") {
    const std::string level = top.path() + GENERATE(as<std::string>(), "", "/store",
                                                    "/store/images", "/store/images/a.sqsh");
    const auto more = GENERATE(fs::perms::group_write, fs::perms::others_write);
    fs::permissions(level, more, fs::perm_options::add);
    CHECK_THROWS_WITH(read(), Contains(level + "\" is writable"));
}

TEST_CASE_METHOD(Site, "a sticky directory may lie above a store, but not in it") {
    chmod(top.path().c_str(), 01777);
    CHECK(read() == "image");
    chmod(store.c_str(), 01777);
    CHECK_THROWS_WITH(read(), Contains("/store\" is writable"));
}

TEST_CASE_METHOD(Site, "a user's file is refused") {
    if (getuid() == 0) {
        REQUIRE(chown(file.c_str(), 4242, 0) == 0);
    }
    stores.owner = 0;
    CHECK_THROWS_WITH(read(), Contains("belongs to a user"));
}

TEST_CASE_METHOD(Site, "a link or a FIFO in place of the file is refused unopened") {
    fs::rename(file, file + ".real");
    fs::create_symlink("a.sqsh.real", file);
    CHECK_THROWS_WITH(read(), Contains("is a symbolic link"));
    fs::remove(file);
    REQUIRE(mkfifo(file.c_str(), 0644) == 0);
    CHECK_THROWS_WITH(read(), Contains("neither a file nor a directory"));
}

TEST_CASE("the caller is who the kernel says") {
    const join::SocketPair sockets = join::make_socket_pair();
    const Caller caller = caller_on(sockets.ours.get());
    CHECK(caller.uid == geteuid());
    CHECK(caller.gid == getegid());
    CHECK(std::ssize(caller.groups) == getgroups(0, nullptr));
    CHECK_THROWS(caller_on(make_pipe().read.get()));
}

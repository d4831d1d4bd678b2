#include "runtime/common/mounts.hpp"

#include <fcntl.h>
#include <catch2/catch.hpp>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "runtime/common/step_files.hpp"
#include "runtime/keeper/mounts/unasked.hpp"
#include "runtime/keeper/named/step_view.hpp"

using namespace brolga;
using namespace brolga::runtime;

namespace fs = std::filesystem;

namespace {

using Names = std::vector<std::string>;

Names targets(const Mounts& mounts) {
    Names names;
    for (const edf::Mount& mount : mounts) {
        names.push_back(mount.target);
    }
    return names;
}

/// A host with a home, a scratch directory and a project, and an empty image.
struct Host {
    Host() {
        for (const std::string& path : {home + "/.local/lib", scratch, project, image}) {
            fs::create_directories(path);
        }
    }
    Host(const Host&) = delete;
    Host& operator=(const Host&) = delete;
    ~Host() {
        std::error_code ignored;
        fs::remove_all(top, ignored);
    }

    Names unasked(const Mounts& asked = {}) const {
        return targets(unasked_mounts(step, asked, {}, open_file(image, O_PATH).get()));
    }

    std::string top = fs::canonical(fs::temp_directory_path()) / ("brolga-" + random_token());
    std::string home = top + "/home";
    std::string scratch = top + "/scratch";
    std::string project = top + "/project";
    std::string image = top + "/image";
    join::Step step{
        .job = 7, .variables = {{"HOME", home}, {"SCRATCH", scratch}}, .directory = project};
};

}  // namespace

TEST_CASE("paths are translated through the mount that shows") {
    const Mounts mounts =
        effective_mounts({{.source = "/old", .target = "/work"},
                          {.source = "/data/set", .target = "/work/in"},
                          {.source = "/projects/a", .target = "/work"},
                          {.source = "/absent", .target = "/x", .flags = {"nofail"}}});
    REQUIRE(mounts.size() == 2);
    CHECK(path_on_host("/work/run", mounts) == "/projects/a/run");
    CHECK(path_on_host("/work/in", mounts) == "/data/set");
    CHECK_FALSE(path_on_host("/workshop", mounts));
    CHECK(path_inside("/data/set/1", mounts) == "/work/in/1");
    CHECK_FALSE(path_inside("/projects/a/in/hidden", mounts));
}

TEST_CASE("umount hides only what is there") {
    const auto hiding = [](const char* target) {
        return effective_mounts({{.source = "/etc", .target = "/d"},
                                 {.kind = edf::Mount::Kind::umount, .target = target}})
            .size();
    };
    CHECK(hiding("/d/passwd") == 2);
    CHECK(hiding("/d/absent") == 1);
    CHECK(hiding("/d") == 0);
}

TEST_CASE_METHOD(Host, "a step gets its directory and $SCRATCH unasked, but not its home") {
    CHECK(unasked() == Names{project, scratch});
}

TEST_CASE_METHOD(Host, "a step that works in its home does not get the home's software") {
    step.directory = home;
    CHECK(unasked() == Names{home, scratch, home + "/.local/lib"});
}

TEST_CASE_METHOD(Host, "umount or a read-only mount rules an unasked mount out") {
    CHECK(unasked({{.kind = edf::Mount::Kind::umount, .target = scratch}}) == Names{project});
    CHECK(unasked({{.source = project, .target = "/in", .flags = {"ro"}}}) == Names{scratch});
}

TEST_CASE_METHOD(Host, "an unasked mount hides no file of the image") {
    for (const std::string& path : {project, scratch}) {
        fs::create_directories(image + path);
        write_file(image + path + "/own", "");
    }
    CHECK(unasked() == Names{"/.host" + project});
}

TEST_CASE_METHOD(Host,
                 "a batch script and PMIx's directory are mounted, unless a mount shows them") {
    step.step = join::batch_step;
    write_file(step.command = project + "/script", "");
    step.variables["PMIX_SERVER_TMPDIR"] = scratch + "/";
    CHECK(targets(step_mounts(step, {})) == Names{scratch, step.command});
    CHECK(targets(step_mounts(step, {{.source = project, .target = project}})) == Names{scratch});
}

TEST_CASE("a later step mounts again what its own mounts would hide") {
    const edf::Mount inner{.source = "/a", .target = "/work/in"};
    const edf::Mount other{.source = "/b", .target = "/z"};
    const Mounts wanted{{.source = "/c", .target = "/work"}, inner, other};
    CHECK(targets(missing_mounts(wanted, {inner, other})) == Names{"/work", "/work/in"});
}

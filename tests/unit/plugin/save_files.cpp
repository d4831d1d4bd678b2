#include "plugin/command_line/save_files.hpp"

#include <catch2/catch.hpp>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "join/protocol.hpp"
#include "join/save_target.hpp"

using namespace brolga;
using namespace brolga::plugin;
using Catch::Contains;

namespace {

struct Directory {
    TemporaryDirectory directory;
    std::string image = directory.path() + "/out.sqsh";
};

}  // namespace

TEST_CASE("a save into a directory is named after the step") {
    CHECK(save_destination({{join::save_variable, "/d/"}}, "7.0") == "/d/7.0.sqsh");
    CHECK(save_destination({{join::save_variable, "/d/"}}, "").empty());
    CHECK(save_destination({{join::save_variable, "/d/a.sqsh"}}, "") == "/d/a.sqsh");
    CHECK(save_destination({}, "7.0").empty());
}

TEST_CASE_METHOD(Directory, "an older image stays until the whole step has succeeded") {
    CHECK(pending_save_file(image, {}, false).empty());
    write_file(image, "hsqs old");
    const std::string pending = pending_save_file(image, {}, false);
    CHECK_THAT(pending, Catch::Matches(".*/out\\.[0-9a-f]{8}\\.sqsh"));

    write_file(pending, "hsqs new");
    CHECK_THROWS_WITH(conclude_save({image, pending}, 1), Contains("as the step failed"));
    CHECK(read_file(image, 99) == "hsqs old");
    CHECK(read_file(pending, 99) == "hsqs new");
}

TEST_CASE_METHOD(Directory, "under --wait the node writes only the changes") {
    CHECK_THAT(pending_save_file(image, {}, true), Catch::EndsWith(".changes"));
    CHECK(pending_save_file("", {}, true).empty());
}

TEST_CASE_METHOD(Directory, "srun never replaces what an earlier step of salloc has saved") {
    write_file(image, "hsqs");
    const std::string version = join::file_version(join::image_to_replace(image));
    CHECK(!pending_save_file(image, {{join::save_replaces_variable, version}}, false).empty());
    CHECK(pending_save_file(image, {{join::save_replaces_variable, "none"}}, false).empty());
}

TEST_CASE_METHOD(Directory, "a step whose save was cut short does not end well") {
    const SaveFiles files{.destination = image, .changes = image + ".7.0.changes"};
    CHECK(conclude_save(files, 0) == 0);
    write_file(files.changes, "");
    CHECK_THROWS_WITH(conclude_save(files, 0), Contains("before its container was saved"));
}

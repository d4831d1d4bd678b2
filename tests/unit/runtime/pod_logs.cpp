#include <catch2/catch.hpp>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "runtime/common/pod_logs.hpp"

using namespace brolga;
using namespace brolga::runtime;
using namespace std::chrono_literals;
namespace fs = std::filesystem;

TEST_CASE("old jobs' logs are removed, and nothing else") {
    const TemporaryDirectory temporary;
    const std::string& directory = temporary.path();
    const auto aged = [](const std::string& path, std::chrono::hours age) {
        write_file(path, "12345");
        fs::last_write_time(path, fs::file_time_type::clock::now() - age);
        return path;
    };
    const auto old = aged(make_pod_log(directory, {"1", "0", "node1", "a", "1_0"}), 48h);
    aged(earlier_pod_log(old), 48h);
    const auto quiet = aged(make_pod_log(directory, {"2", "0", "node1", "a"}), 48h);
    aged(make_pod_log(directory, {"2", "0", "node1", "b"}), 1h);
    const auto foreign = aged(make_pod_log(directory, {"results", "0", "run", "a"}), 48h);

    CHECK(remove_old_pod_logs(directory, 24h, true) == 10);
    CHECK(fs::exists(old));
    CHECK(remove_old_pod_logs(directory, 24h, false) == 10);
    CHECK_FALSE(fs::exists(directory + "/1"));
    CHECK_FALSE(fs::is_symlink(directory + "/1_0"));
    CHECK(fs::exists(quiet));
    CHECK(fs::exists(foreign));
}

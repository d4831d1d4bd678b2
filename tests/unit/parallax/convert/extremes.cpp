#include <atomic>
#include <filesystem>
#include <thread>

#include "parallax/image_file/image_file.hpp"
#include "tests/unit/parallax/convert/fixture.hpp"

// Input at the limits, and input that changes while it is read.
namespace brolga::parallax::convert_test {

namespace {

/// A directory, and a place beside it for its image.
struct Source {
    Source() { std::filesystem::create_directory(root); }

    void save(const ConvertSettings& settings = {}) const {
        convert_directory(root, {}, open_file(image, O_RDWR | O_CREAT | O_TRUNC).get(), settings);
    }

    TemporaryDirectory folder;
    std::string root = folder.path() + "/root";
    std::string image = folder.path() + "/image.sqsh";
};

/// Calls `step` with rising numbers, on another thread, until this object goes.
class Writer {
public:
    explicit Writer(std::function<void(unsigned)> step)
        : thread_([this, step = std::move(step)] {
              for (unsigned number = 1; !stopped_; ++number) {
                  step(number);
              }
          }) {}
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    ~Writer() {
        stopped_ = true;
        thread_.join();
    }

private:
    std::atomic<bool> stopped_ = false;
    std::thread thread_;
};

/// Its letter tells its length.
std::string version(unsigned number) {
    const size_t kind = number % 23;
    std::string text(100 + kind * 700, static_cast<char>('a' + kind));
    return text;
}

}  // namespace

TEST_CASE("a file of millions of blocks is converted, up to the limit", "[convert]") {
    const Source source;
    const uint64_t size = uint64_t{9} << 30;
    const Fd huge = open_file(source.root + "/huge", O_WRONLY | O_CREAT);
    REQUIRE(pwrite(huge.get(), "end", 3, size - 3) == 3);
    write_file(source.root + "/later", "after it");
    source.save({.block_size = 4096});

    const Fd image = open_file(source.image, O_RDONLY);
    SquashfsReader reader(image.get(), "the image", 0, std::filesystem::file_size(source.image));
    std::string last_block(4096, '\0');
    uint64_t holes = 0;
    reader.walk([&](Header& header, Content& content, uint64_t) {
        if (header.path == "huge") {
            for (; content.skip_hole(4096); holes += 4096) {
            }
            content.read(last_block.data(), last_block.size());
        }
    });
    CHECK(holes == size - 4096);
    CHECK(last_block.ends_with("end"));
    CHECK(reader.read_file("later") == "after it");

    REQUIRE(ftruncate(huge.get(), max_file_blocks * 4096 + 1) == 0);
    CHECK_THROWS_WITH(source.save({.block_size = 4096}),
                      "the file \"huge\" exceeds the limit of 16777216 blocks");
}

TEST_CASE("a configuration with a million objects is read", "[convert]") {
    std::string json = R"({"config": {"Cmd": ["run"]}, "history": [{})";
    for (int count = 0; count < 1'000'000; ++count) {
        json += ",{}";
    }
    CHECK(parse_image_config(json + "]}").command == std::vector<std::string>{"run"});
}

TEST_CASE("a rebuild keeps nothing of a base that is not what its index says", "[convert]") {
    const Members lower{file("big", noise(50'000, 1))};
    const Converted base(request_of({lower}));
    const std::string foreign = noise(100'000, 2);
    write_file(base.path, Converted(request_of({{file("other", foreign)}})).bytes());
    ConvertRequest request = request_of({lower, {file("new", "n")}});
    request.relative = base.as_relative();
    CHECK(Converted(request).bytes().find(foreign.substr(5000, 32)) == std::string::npos);
}

TEST_CASE("each saved file is one version of itself", "[convert]") {
    const Source source;
    const auto path = [&](unsigned number) {
        return fmt::format("{}/{}", source.root, number % 4);
    };
    for (unsigned number = 0; number < 4; ++number) {
        write_file(path(number), version(0));
    }
    const std::string draft = source.folder.path() + "/draft";
    const bool in_place = GENERATE(false, true);
    const Writer writer([&](unsigned number) {
        if (in_place) {
            write_file(path(number), version(number));
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        } else if (write_file(draft, version(number)); number % 5 == 0) {
            std::filesystem::remove(draft);
            std::filesystem::create_symlink("target", draft);
            std::filesystem::rename(draft, path(number));
        } else {
            std::filesystem::rename(draft, path(number));
        }
    });
    for (int round = 0; round < 400; ++round) {
        source.save({.compressor = Compressor::lz4, .threads = 1});
        const Contents contents(source.image);
        for (const auto& [name, data] : contents.listing) {
            // A writer that truncates leaves a file empty, and then fills it page by page.
            const bool is_under_way = in_place && data.size() % 4096 == 0 &&
                                      (data.empty() || version(data[0] - 'a').starts_with(data));
            if (name != ".brolga-image.json" && data != "-> target" && !is_under_way) {
                REQUIRE((data == version(data.at(0) - 'a')));
            }
        }
    }
}

TEST_CASE("a log is saved while it grows", "[convert]") {
    const Source source;
    const Fd log = open_file(source.root + "/log", O_WRONLY | O_CREAT | O_APPEND);
    write_all(log.get(), std::string(4 << 20, 'x'), "the log");
    const Writer writer([&](unsigned) { write_all(log.get(), "x", "the log"); });
    source.save();
    const std::string saved = Contents(source.image).listing.at("log");
    CHECK(saved.size() >= 4 << 20);
    CHECK(saved.find_first_not_of('x') == std::string::npos);
}

}  // namespace brolga::parallax::convert_test

#include "parallax/layers/read_ahead.hpp"

#include <future>

#include "parallax/squashfs/small_files.hpp"
#include "tests/unit/parallax/convert/fixture.hpp"

namespace brolga::parallax::convert_test {

namespace {

using namespace std::chrono_literals;

/// Tells `watch` how many bytes it has given, before each read.
class WatchedStream final : public ByteStream {
public:
    WatchedStream(std::unique_ptr<ByteStream> inner, std::function<void(size_t)> watch)
        : inner_(std::move(inner)), watch_(std::move(watch)) {}
    size_t read(char* buffer, size_t size) override {
        watch_(given_);
        const size_t count = inner_->read(buffer, size);
        given_ += count;
        return count;
    }

private:
    std::unique_ptr<ByteStream> inner_;
    std::function<void(size_t)> watch_;
    size_t given_ = 0;
};

void watch(Layer& layer, const std::function<void(size_t)>& watcher) {
    layer.open = [open = layer.open, watcher] {
        return std::make_unique<WatchedStream>(open(), watcher);
    };
}

std::string read_to_end(TarStream& stream) {
    std::string all;
    for (std::string_view chunk; !(chunk = stream.next([] {})).empty();) {
        all += chunk;
    }
    return all;
}

}  // namespace

TEST_CASE("older layers are read while the newest stalls, to the same bytes", "[convert]") {
    // The oldest layer is larger than its buffers, so only a spool lets it reach its end.
    const std::string data = noise(5 << 20, 1);
    ConvertRequest request = request_of({{file("kept", data), file("hidden", data + "!")},
                                         {file("small", "1"), file("twin", data)},
                                         {file(".wh.hidden"), file("same", "1")}});
    const TemporaryDirectory spool;
    request.spool_directory = spool.path();
    request.settings = {.threads = 1};
    const Converted one_at_a_time(request);

    // One layer ahead: the oldest can only start because the middle one has ended.
    request.settings.threads = 8;
    if (read_ahead_limits(request.settings, spool.path(), 0).layers == 0) {
        FAIL("set TMPDIR to a directory on a local filesystem");
    }
    std::promise<void> oldest_ended;
    std::once_flag once;
    watch(request.layers[0], [&](size_t given) {
        if (given == request.layers[0].size) {
            std::call_once(once, [&] { oldest_ended.set_value(); });
        }
    });
    watch(request.layers[2], [ended = oldest_ended.get_future().share()](size_t) {
        if (ended.wait_for(60s) == std::future_status::timeout) {
            throw Error("the oldest layer was not read ahead");
        }
    });
    CHECK((Converted(request).bytes() == one_at_a_time.bytes()));
}

TEST_CASE("layers come back whole however little room there is", "[convert]") {
    const TemporaryDirectory spool;
    const std::vector<std::string> archives{noise(900'000, 1), noise(2'500'000, 2, 8), "",
                                            noise(1 << 20, 3), noise(10, 4)};
    std::vector<Layer> layers;
    layers.reserve(archives.size());
    for (const std::string& archive : archives) {
        layers.push_back(layer_of(layers.size() % 2 == 1 ? gzip(archive) : archive, archive));
    }
    std::deque<const Layer*> order;
    for (const Layer& layer : layers) {
        order.push_back(&layer);
    }
    for (const ReadAheadLimits& limits :
         std::vector<ReadAheadLimits>{{},
                                      {4, spool.path(), 0},
                                      {4, spool.path(), 1 << 20},
                                      {2, spool.path(), 1 << 30},
                                      {4, spool.path() + "/gone", 1 << 30}}) {
        ReadAhead ahead(order, limits);
        for (size_t index = 0; index < layers.size(); ++index) {
            const auto stream = ahead.next_layer();
            CHECK((read_to_end(*stream) == archives[index]));
            CHECK(stream->blob_bytes() == layers[index].size);
        }
        // Giving up ends the threads that wait for room.
        ReadAhead(order, limits).next_layer();
    }
}

TEST_CASE("a layer that was read ahead is checked, and faults come in order", "[convert]") {
    const TemporaryDirectory spool;
    ConvertRequest request = request_of({{file("a", "1")}, {file("b", "2")}, {file("c", "3")}});
    request.spool_directory = spool.path();
    request.settings.threads = 32;
    request.layers[0].digest = sha256_digest("");
    CHECK_THROWS_WITH(Converted(request),
                      Catch::Contains("layer 1 of 3") && Catch::Contains("digest should be"));
    request.layers[1].diff_id = sha256_digest("");
    CHECK_THROWS_WITH(Converted(request),
                      Catch::Contains("layer 2 of 3") && Catch::Contains("diff ID should be"));
}

TEST_CASE("reading ahead needs CPUs, and a local directory with room", "[convert]") {
    const TemporaryDirectory spool;
    CHECK(read_ahead_limits({.threads = 5}, spool.path(), 0).layers == 0);
    CHECK(read_ahead_limits({.threads = 32}, spool.path(), 0).layers == 7);
    CHECK(read_ahead_limits({.threads = 32}, spool.path(), uint64_t{1} << 60).layers == 0);
    CHECK(read_ahead_limits({.threads = 32}, spool.path() + "/gone", 0).layers == 0);
    CHECK(read_ahead_limits({.threads = 32}, "", 0).layers == 0);
}

TEST_CASE("small files are found again after their table has grown", "[convert]") {
    SmallFiles files;
    for (const bool again : {false, true}) {
        for (uint32_t number = 0; number < 5000; ++number) {
            Location& location = files.location_of(std::to_string(number));
            REQUIRE(location.piece == (again ? number : Location::nowhere));
            location.piece = number;
        }
    }
}

}  // namespace brolga::parallax::convert_test

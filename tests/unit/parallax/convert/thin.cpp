#include <filesystem>

#include "tests/unit/parallax/convert/model.hpp"

namespace brolga::parallax::convert_test {

namespace {

using Catch::Contains;

ConvertRequest request_on(const ThinBase& base, const std::vector<Members>& layers) {
    ConvertRequest request = request_of(layers);
    request.base = base;
    return request;
}

}  // namespace

TEST_CASE("random thin images match a replay of all their layers", "[convert]") {
    for (unsigned seed = 0; seed < 100; ++seed) {
        INFO("seed " << seed);
        Model model(seed);
        size_t total = 0;
        const auto more_layers = [&](unsigned count) {
            std::vector<Members> layers;
            for (; count > 0; --count, ++total) {
                layers.push_back(model.add_random_layer());
            }
            return layers;
        };
        const Converted flat(request_of(more_layers(1 + seed % 3)));
        const ThinBase first = flat.as_base(total);
        std::vector<Members> own = more_layers(seed % 4);
        const Converted thin(request_on(first, own));
        model.check(thin.contents());

        const ThinBase second = thin.as_base(total, first);
        const std::vector<Members> top = more_layers(1 + seed % 2);
        model.check(Converted(request_on(second, top)).contents());

        // The same again in two files, with the middle one's blocks copied.
        own.insert(own.end(), top.begin(), top.end());
        ConvertRequest merged = request_on(first, own);
        merged.relative = thin.as_relative();
        model.check(Converted(merged).contents());
    }
}

TEST_CASE("a thin file has none of its base's data, and needs that very file", "[convert]") {
    const Converted base(request_of({{file("big", noise(1 << 20, 1)), file("small", "kept")}}));
    const Converted thin(request_on(base.as_base(1), {{file("new", noise(10'000, 2))}}));
    CHECK(thin.result.image_bytes <= 16384);
    CHECK(is_thin_file(thin.path));
    CHECK_FALSE(is_thin_file(base.path));
    CHECK((thin.contents().listing.at("big") == noise(1 << 20, 1)));

    std::filesystem::resize_file(base.path, 100'000);
    CHECK_THROWS_WITH(thin.contents(), Contains("is cut short"));
    CHECK_THROWS_AS(Converted(request_on(base.as_base(1), {})), DamagedBase);
    write_file(base.path, Converted(request_of({{file("big", noise(2 << 20, 3))}})).bytes());
    CHECK_THROWS_WITH(thin.contents(), Contains("is not the file that it was made on"));
    std::filesystem::remove(base.path);
    CHECK_THROWS_WITH(thin.contents(), Contains("on which the thin image"));
}

TEST_CASE("damage to a thin file's list of bases is refused", "[convert]") {
    const Converted base(request_of({{file("big", noise(10'000, 1))}}));
    const Converted thin(request_on(base.as_base(1), {}));
    const std::string whole = thin.bytes();
    const size_t end = whole.find(base.path) + base.path.size();
    for (size_t at = end - base.path.size() - sizeof(sqfs_super_t) - 1; at < end; ++at) {
        std::string damaged = whole;
        damaged[at] ^= 0x40;
        write_file(thin.path, damaged);
        CHECK_THROWS_AS(thin.contents(), Error);
        write_file(thin.path, whole.substr(0, at));
        CHECK_THROWS_AS(thin.contents(), Error);
    }
}

}  // namespace brolga::parallax::convert_test

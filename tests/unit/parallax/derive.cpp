#include "parallax/derive/derive.hpp"

#include <filesystem>

#include "parallax/derive/own_layers.hpp"
#include "parallax/import/search.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/pull/acquire.hpp"
#include "parallax/pull/pull.hpp"
#include "parallax/upkeep/removal.hpp"
#include "parallax/upkeep/verify.hpp"
#include "tests/unit/parallax/convert/model.hpp"

namespace brolga::parallax::convert_test {

namespace {

namespace fs = std::filesystem;
using Catch::Contains;
using List = std::vector<std::string>;

/// A directory with an image file called "base", and a store.
struct Workshop {
    explicit Workshop(const Members& members = {file("big", noise(1 << 20, 1)),
                                                file("says", "old")}) {
        write_file(base_file, Converted(request_of({members})).bytes());
        write_file(path(".config/containers/policy.json", true),
                   R"({"default": [{"type": "insecureAcceptAnything"}]})");
    }

    std::string path(const std::string& name, bool make_parent = false) const {
        if (make_parent) {
            fs::create_directories(fs::path(path(name)).parent_path());
        }
        return folder.path() + "/" + name;
    }

    Derivation derivation(const std::optional<Image>& base, const List& archives) {
        Derivation made{.base = base, .origin = "build:/src"};
        for (const std::string& archive : archives) {
            made.layers.push_back({path(fmt::format("layer{}", layers_++))});
            write_file(made.layers.back().path, archive);
        }
        return made;
    }

    /// Gives its digest.
    std::string make(const std::string& name, const std::string& base, const Members& members) {
        Derivation made = derivation(acquire(base, "", options).image, {tar(members)});
        made.names = {name};
        return derive(made, options).image.digest;
    }

    Listing files(const std::string& name) const {
        return Contents(acquire(name, "", options).image.path).listing;
    }
    StoredImage stored(const std::string& digest) const {
        return Search(options).by_digest(digest).value();
    }
    Store store() const { return Store::open(options.import_store, options).value(); }

    std::string problem(const std::string& digest) const {
        std::set<std::string> intact;
        return verify_image(store(), digest, intact);
    }

    /// The reasons why images stay; an empty one for each that goes.
    List collect(bool force = true) const {
        Remover remover(store(), options, {.force = force});
        List reasons;
        for (const Removal& removal : remover.collect({}, {})) {
            reasons.push_back(removal.kept_because);
        }
        remover.sweep();
        return reasons;
    }

    void untag(const std::string& name) const {
        fs::remove(store().path(Store::name_file(name + ":latest")));
    }

    TemporaryDirectory folder;
    std::string base_file = path("base.sqsh");
    Options options{.stores = {path("store")},
                    .import_store = path("store"),
                    .variables = {{"HOME", folder.path()}}};

private:
    int layers_ = 0;
};

std::string own_layer(const StoredImage& image, const std::string& archive) {
    std::string whole;
    std::string buffer(70'001, '\0');
    const auto stream = open_own_layer(image, sha256_digest(archive));
    while (const size_t count = stream->read(buffer.data(), buffer.size())) {
        whole.append(buffer, 0, count);
    }
    return whole;
}

}  // namespace

TEST_CASE("random chains of derived images match a replay, and give their layers back") {
    for (unsigned seed = 0; seed < 6; ++seed) {
        INFO("seed " << seed);
        Model model(seed);
        Workshop shop(model.add_random_layer());
        AcquiredImage image = acquire(shop.base_file, "", shop.options);
        List all;
        for (unsigned step = 0; step < 5; ++step) {
            List archives;
            for (unsigned count = (seed + step) % 3; count > 0; --count) {
                all.push_back(tar(model.add_random_layer()));
                archives.push_back(count == 2 ? gzip(all.back()) : all.back());
            }
            image = derive(shop.derivation(image.image, archives), shop.options);
            model.check(Contents(image.image.path));
            const StoredImage stored = shop.stored(image.image.digest);
            CHECK(imported_ancestor(stored).origin == shop.base_file);
            const std::vector<Descriptor> layers = parse_manifest(stored.record.manifest).layers;
            REQUIRE(layers.size() == 1 + all.size());
            for (size_t index = 0; index < all.size(); ++index) {
                REQUIRE((own_layer(stored, all[index]) == all[index]));
                REQUIRE(layers[1 + index].digest == sha256_digest(all[index]));
                REQUIRE(layers[1 + index].size == all[index].size());
            }
        }
        CHECK(shop.stored(image.image.digest).record.bases.size() == max_bases);
    }
}

TEST_CASE("a layer is kept once, with its hidden files, holes and odd ending") {
    Workshop shop;
    const std::string first =
        tar({file("hidden", noise(300'000, 2)), file(std::string(200, 'n'), noise(400'000, 3)),
             file("zeros", std::string(300'000, '\0')), file(".wh.says", "a body")}) +
        "after the end";
    const std::string second = tar({file(".wh.hidden")});
    const Image image = derive(shop.derivation(acquire(shop.base_file, "", shop.options).image,
                                               {first, zstd(second)}),
                               shop.options)
                            .image;
    CHECK_FALSE(Contents(image.path).listing.contains("hidden"));
    const StoredImage stored = shop.stored(image.digest);
    CHECK((own_layer(stored, first) == first && own_layer(stored, second) == second));
    uint64_t bytes = 0;
    for (const auto& entry : fs::directory_iterator(fs::path(image.path).parent_path())) {
        bytes += entry.file_size();
    }
    CHECK(bytes < 720'000);

    CHECK(shop.problem(image.digest).empty());
    write_file(stored.path(".outlines"), "damaged");
    CHECK_THAT(shop.problem(image.digest), Contains("cannot be put together again"));
}

TEST_CASE("a derived image has its configuration, and is found by its key") {
    Workshop shop;
    Derivation made = shop.derivation(std::nullopt, {tar({file("only", "this")})});
    made.config_json = R"({"config": {"Env": ["A=1"]}, "history": [{"empty_layer": true}]})";
    made.key = std::string(64, 'a');
    CHECK_FALSE(find_derived(made.key, shop.options));
    const Image image = derive(made, shop.options).image;
    CHECK(image.config.env == Variables{{"A", "1"}});
    CHECK_FALSE(is_thin_file(image.path));
    CHECK_THAT(config_json_of(image, shop.options), Contains("created_by"));
    CHECK(find_derived(made.key, shop.options).value_or(AcquiredImage{}).image.path == image.path);
    CHECK(derive(made, shop.options).image.path == image.path);
    CHECK(derive(shop.derivation(image, {}), shop.options).image.path == image.path);
    CHECK_THROWS_WITH(derive(shop.derivation(image, {tar({file("../out")})}), shop.options),
                      Contains("a new layer is refused"));
}

TEST_CASE("a base stays for as long as an image rests on it") {
    Workshop shop;
    shop.make("lower", shop.base_file, {file("says", "lower")});
    shop.make("upper", "lower", {file("more", "upper")});
    shop.untag("lower");
    CHECK(shop.collect() == List(2, "upper:latest rests on it"));
    CHECK(shop.files("upper").at("says") == "lower");
    shop.untag("upper");
    CHECK_THAT(shop.collect(false).at(0), Contains("cannot be imported again"));
    CHECK(shop.collect() == List(3));
    CHECK(shop.store().image_digests().empty());
}

TEST_CASE("a derived image whose base has been purged is kept, and repaired from the origin") {
    Workshop shop;
    shop.make("lower", shop.base_file, {file("says", "lower")});
    const std::string digest = shop.make("upper", "lower", {file("more", noise(200'000, 5))});
    const Listing before = shop.files("upper");
    fs::remove_all(
        shop.store().path(Store::image_directory(shop.stored(digest).record.bases[0].digest)));
    CHECK(shop.collect().empty());
    CHECK(list_store(shop.store()).images.at(0).lacks_base);

    fs::rename(shop.base_file, shop.path("away"));
    CHECK_THROWS_WITH(shop.files("upper"),
                      Contains("cannot be imported again") && Contains("base.sqsh"));
    fs::rename(shop.path("away"), shop.base_file);
    // The new base is laid out differently.
    shop.options.conversion.compressor = Compressor::lz4;
    CHECK(pin("upper", shop.options).digest == digest);
    CHECK((shop.files("upper") == before));
    shop.collect();
    CHECK(shop.problem(digest).empty());
}

TEST_CASE("a repair by force replaces a damaged base") {
    Workshop shop;
    const std::string digest = shop.make("app", shop.base_file, {file("says", "new")});
    const std::string base = shop.store().base_file(shop.stored(digest).record.bases[0]);
    REQUIRE(pwrite(open_file(base, O_WRONLY).get(), "flip", 4, 5000) == 4);
    CHECK_THAT(shop.problem(digest), Contains("its base") && Contains("checksum"));
    pull("app", shop.options, {.repair = true});
    CHECK(shop.problem(digest).empty());
    shop.collect();
    CHECK_FALSE(fs::exists(base));
    CHECK((shop.files("app").at("big") == noise(1 << 20, 1)));
}

TEST_CASE("use renews a derived image's files, its name and its base") {
    Workshop shop;
    shop.make("app", shop.base_file, {file("says", "new")});
    const auto month_ago = fs::file_time_type::clock::now() - std::chrono::days(30);
    List files;
    for (const char* part : {"images", "names"}) {
        for (const auto& entry : fs::recursive_directory_iterator(shop.store().path(part))) {
            if (entry.is_regular_file()) {
                fs::last_write_time(files.emplace_back(entry.path()), month_ago);
            }
        }
    }
    REQUIRE(files.size() == 7);
    acquire("app", "", shop.options);
    for (const std::string& each : files) {
        CHECK(fs::last_write_time(each) > month_ago + std::chrono::days(29));
    }
}

TEST_CASE("a derived image remembers the names that it has lost") {
    Workshop shop;
    const std::string first = shop.make("app", shop.base_file, {file("says", "first")});
    shop.make("app", shop.base_file, {file("says", "second")});
    const auto history = [&] {
        const parallax::Listing listing = list_store(shop.store());
        return history_of(*select(listing, first, {}).images.at(0));
    };
    CHECK(history() == "build:/src, formerly app:latest");
    give_name(shop.store(), "app", first, first, shop.options);
    CHECK(history() == "build:/src");
}

TEST_CASE("an image in another store is a base only if all who read the new one can read it") {
    Workshop shop;
    const std::string lower = shop.make("lower", shop.base_file, {file("says", "lower")});
    const Options first = shop.options;
    const auto use_store = [&](const char* name, Audience audience) {
        shop.options.import_store = shop.path(name);
        shop.options.stores = {shop.path(name), first.import_store};
        shop.options.audience = audience;
    };

    use_store("shared", Audience::everyone);
    const StoredImage shared = shop.stored(shop.make("upper", "lower", {file("more", "shared")}));
    REQUIRE(shared.record.bases.size() == 1);
    CHECK(shared.record.bases[0].store.empty());
    CHECK(shop.files("upper").at("says") == "lower");

    use_store("private", Audience::owner);
    const StoredImage own = shop.stored(shop.make("upper", "lower", {file("more", "private")}));
    CHECK(own.record.bases.at(1).store == first.import_store);
    const Options second = std::exchange(shop.options, first);
    shop.untag("lower");
    CHECK_THAT(shop.collect().at(0), Contains("an image that rests on it in another store"));
    CHECK(shop.problem(lower).empty());

    shop.options = second;
    shop.untag("upper");
    CHECK(shop.collect() == List(1));
    shop.options = first;
    CHECK(shop.collect() == List(2));
}

}  // namespace brolga::parallax::convert_test

#include <fmt/core.h>

#include <random>

#include "base/text.hpp"
#include "edf/template.hpp"
#include "tests/unit/edf/fixture.hpp"

namespace brolga::edf {

namespace {

using List = std::vector<std::string>;

struct Seeded : Fixture {
    std::mt19937 random{20240611};

    size_t below(size_t bound) { return random() % bound; }
    std::string one_of(const List& choices) { return choices[below(choices.size())]; }

    std::string some_of(const List& choices, size_t most) {
        std::string text;
        for (size_t count = below(most + 1); count > 0; --count) {
            text += one_of(choices);
        }
        return text;
    }

    std::string hostile() {
        return some_of({"$",  "$$", "${A}", "$A",  "}",    "{", ":",     ":-", ",", "\"", "'",
                        "\n", "\\", "%",    "%41", "\xff", "é", "$(id)", "`",  "a", "-",  "+"},
                       6);
    }

    /// A random template, and what it must come to when each name has the value in `values`.
    std::pair<std::string, std::string> expression(const Variables& values, int depth = 0) {
        std::string text;
        std::string meaning;
        for (size_t count = below(4); count > 0; --count) {
            const std::string name = one_of({"A", "B", "C", "SLURM_J"});
            const auto value = values.find(name);
            const size_t form = below(depth < 2 ? 4 : 2);
            if (form == 0) {
                const std::string word = one_of({"/", ":", " x", "$", "-"});
                text += escape(word);
                meaning += word;
            } else if (form == 1 && value != values.end()) {
                text += below(2) == 0 ? "$" + name : "${" + name + "}";
                meaning += value->second;
            } else if (form > 1) {
                const auto [inner, fallback] = expression(values, depth + 1);
                text += fmt::format("${{{}{}{}}}", name, form == 2 ? "-" : ":-", inner);
                const bool used = value == values.end() || (form == 3 && value->second.empty());
                meaning += used ? fallback : value->second;
            }
        }
        return {text, meaning};
    }
};

}  // namespace

TEST_CASE_METHOD(Seeded, "Expanding in two stages equals expanding once") {
    for (int round = 0; round < 3000; ++round) {
        Variables host;
        Variables image;
        Variables job;
        for (const char* name : {"A", "B", "C"}) {
            if (below(2) == 0) {
                host[name] = hostile();
            }
            if (below(3) == 0) {
                image[name] = hostile() + "i";
            }
        }
        if (below(2) == 0) {
            job["SLURM_J"] = hostile();
        }
        Variables all = image;
        all.insert(host.begin(), host.end());
        all.insert(job.begin(), job.end());
        const auto [text, meaning] = expression(all);
        INFO(text);
        REQUIRE(expand(substitute(text, host, Scope::host_and_image), job, image) == meaning);

        host.insert(job.begin(), job.end());
        const auto [plain, plain_meaning] = expression(host);
        INFO(plain);
        REQUIRE(expand(substitute(plain, host, Scope::host), job, image) == plain_meaning);
    }
}

TEST_CASE_METHOD(Seeded, "Any text is a template that survives rewriting, or a clear error") {
    int accepted = 0;
    for (int round = 0; round < 3000; ++round) {
        const std::string text = hostile() + some_of({"${A:-", "${", "$B", "}"}, 2) + hostile();
        INFO(text);
        REQUIRE(settled(escape(text)) == text);
        std::string rewritten;
        if (failure([&] { rewritten = write_template(parse_template(text)); }).empty()) {
            const Variables values{{"A", ""}, {"B", "b"}};
            std::string before;
            std::string after;
            REQUIRE(failure([&] { before = expand(text, values, {}); }) ==
                    failure([&] { after = expand(rewritten, values, {}); }));
            REQUIRE(before == after);
            ++accepted;
        }
    }
    CHECK(accepted > 1000);
}

TEST_CASE_METHOD(Seeded, "Any bytes in variables reach the node as they were") {
    for (int round = 0; round < 300; ++round) {
        const std::string source = context.variables["S"] = "/s" + hostile();
        const std::string target = context.variables["T"] = "/t" + hostile();
        const std::string value = context.variables["V"] = hostile();
        const std::string text =
            "image = '$S'\nworkdir = '$T'\nmounts = '$S:${T}:ro'\nenv.'é%' = "
            "'$V'\nannotations.k='$V'";
        const std::string sent = serialise(read(text));
        REQUIRE(is_utf8(sent));
        REQUIRE(sent.find('\n') == std::string::npos);
        REQUIRE(serialise(deserialise(sent)) == sent);
        const Environment environment = launched(text, {{"A", "wrong"}}, {{"A", "wrong"}});
        REQUIRE(environment.image->value == source);
        REQUIRE(environment.workdir->value == target);
        REQUIRE(environment.mounts.at(0).source == source);
        REQUIRE(environment.mounts.at(0).target == target);
        REQUIRE(environment.mounts.at(0).flags == List{"ro"});
        REQUIRE(environment.env.at("é%").value == value);
        REQUIRE(environment.annotations.at("k").value == value);
    }
}

TEST_CASE_METHOD(Seeded, "A mount that parses is absolute, and parses again from its own text") {
    int accepted = 0;
    for (int round = 0; round < 3000; ++round) {
        const List parts{"/", "/a", "/b c", ".", "..", "~", "$$", "$HOME", "tmpfs", ":", "é"};
        const std::string text = some_of(parts, 3) + one_of({"", ":/", ":"}) + some_of(parts, 2) +
                                 one_of({"", ":ro", ":ro+nofail", ":sqsh", ":rw,", ":x"});
        INFO(text);
        std::optional<Mount> mount;
        if (failure([&] { mount = parse_mount(text, context); }).empty()) {
            REQUIRE(mount);
            REQUIRE(mount->target.starts_with('/'));
            REQUIRE((mount->source.starts_with('/') || mount->kind == Mount::Kind::tmpfs));
            REQUIRE(to_string(*parse_mount(to_string(*mount), context)) == to_string(*mount));
            ++accepted;
        }
    }
    CHECK(accepted > 500);
}

TEST_CASE_METHOD(Seeded, "Bases merge as if their lines were applied one after another") {
    struct File {
        std::vector<size_t> bases;
        std::string image;
        std::string variable;
    };
    for (int round = 0; round < 100; ++round) {
        std::vector<File> files(5);
        for (size_t index = 0; index < files.size(); ++index) {
            File& file = files[index];
            std::string text = "base_environment = [";
            for (size_t count = index == 0 ? 0 : below(3); count > 0; --count) {
                text += fmt::format("'{}.toml',", file.bases.emplace_back(below(index)));
            }
            file.image = one_of({"", "a", "b"});
            file.variable = one_of({"X", "Y", "Z"});
            text += fmt::format("]\nmounts = '/m{0}'\nenv.{1} = {0}\nannotations.k.{1} = {0}\n",
                                index, file.variable);
            write(fmt::format("{}.toml", index),
                  file.image.empty() ? text : fmt::format("{}image = '{}'", text, file.image));
        }
        std::string image;
        List mounts;
        Variables env;
        Variables annotations;
        const std::function<void(size_t)> apply = [&](size_t index) {
            const File& file = files[index];
            std::for_each(file.bases.begin(), file.bases.end(), apply);
            image = file.image.empty() ? image : file.image;
            env[file.variable] = annotations["k." + file.variable] = std::to_string(index);
            const std::string mount = fmt::format("/m{0}:/m{0}", index);
            if (std::find(mounts.begin(), mounts.end(), mount) == mounts.end()) {
                mounts.push_back(mount);
            }
        };
        apply(4);
        const Environment merged = load("4.toml", context, site);
        REQUIRE(merged.image.value_or(Setting<std::string>{}).value == image);
        REQUIRE(mounts_of(merged) == mounts);
        REQUIRE(values_of(merged.env) == env);
        REQUIRE(values_of(merged.annotations) == annotations);
    }
}

TEST_CASE("A request's numbers are whole, and fit an int") {
    const auto request = [](const std::string& version, const std::string& at) {
        const std::string setting = R"({"value": true, "at": [)" + at + "]}";
        return fmt::format(
            R"({{"version": {0}, "files": ["a"], "entrypoint": {1}, "writable": {1}}})", version,
            setting);
    };
    CHECK(deserialise(request("1", "0, 2147483647")).writable.origin.line == 2147483647);
    const std::string wrong = GENERATE("2e81", "1.5", "-1", "2147483648", "4294967297", "true");
    for (const std::string& sent :
         {request(wrong, "0, 1"), request("1", wrong + ", 1"), request("1", "0, " + wrong)}) {
        CHECK_THAT(failure([&] { deserialise(sent); }), Catch::Contains("a wrong number"));
    }
}

TEST_CASE_METHOD(Seeded, "A damaged file or request gives an Error and nothing worse") {
    const std::string file =
        "image = \"a.sqsh\"\nmounts = [\n'/a:/b:ro',\n]\n[env]\nA = \"\"\"${B:-c}\"\"\"\nN = 1.5\n"
        "[annotations.a]\nb = {c = true}\n";
    const std::string request = serialise(read(file));
    const auto damaged = [&](std::string text) {
        for (size_t count = 1 + below(3); count > 0; --count) {
            text.replace(below(text.size()), below(3),
                         one_of({hostile(), "[", "]", "=", ".", "#", "9", std::string(1, '\0')}));
        }
        return text;
    };
    int refused = 0;
    for (int round = 0; round < 1000; ++round) {
        const std::string text = damaged(file);
        const std::string sent = damaged(request);
        INFO(text << sent);
        refused += refusal(text).empty() ? 0 : 1;
        refused += failure([&] { resolve(deserialise(sent), {}, {}); }).empty() ? 0 : 1;
    }
    CHECK(refused > 1000);
    for (const std::string& sent : {std::string(200000, ' '), std::string(100000, '['),
                                    std::string(50000, '[') + std::string(50000, ']')}) {
        CHECK(!failure([&] { deserialise(sent); }).empty());
    }
}

TEST_CASE("A hand-made request is checked like a file") {
    for (const Environment& forged :
         std::vector<Environment>{{.image = {{"relative.sqsh"}}},
                                  {.workdir = {{"relative"}}},
                                  {.mounts = {{Mount::Kind::bind, "relative", "/t"}}},
                                  {.mounts = {{Mount::Kind::bind, "/s", "/t", {"upperdir=/x"}}}},
                                  {.mounts = {{Mount::Kind::bind, "${X:-relative}", "/t"}}},
                                  {.devices = {{"--privileged"}}},
                                  {.env = {{"A=b", {"c"}}}},
                                  {.annotations = {{"a", {std::string(1, '\0')}}}}}) {
        INFO(serialise(forged));
        CHECK(!failure([&] { resolve(deserialise(serialise(forged)), {}, {}); }).empty());
    }
    const Environment claimed{.env = {{"A", {"b", {.from_site = true}}}}};
    CHECK(!deserialise(serialise(claimed)).env.at("A").origin.from_site);
}

}  // namespace brolga::edf

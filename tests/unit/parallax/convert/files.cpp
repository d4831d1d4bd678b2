#include <sys/stat.h>

#include <filesystem>

#include "parallax/image_file/image_file.hpp"
#include "parallax/image_file/shell_text.hpp"
#include "tests/unit/parallax/convert/fixture.hpp"

namespace brolga::parallax::convert_test {

namespace {

using Catch::Contains;
using Words = std::vector<std::string>;

/// A directory to fill, and room beside it for the images made from it.
struct Workshop {
    explicit Workshop(const Listing& files) {
        for (const auto& [path, text] : files) {
            std::filesystem::create_directories(std::filesystem::path(at(path)).parent_path());
            write_file(at(path), text);
        }
    }

    std::string at(const std::string& path) const { return root + "/" + path; }

    std::string mksquashfs(Words options = {"-all-root"}) const {
        std::string path = folder.path() + "/made.sqsh";
        options.insert(options.begin(),
                       {"mksquashfs", root, path, "-noappend", "-quiet", "-mem", "64M"});
        output_of(options);
        return path;
    }

    Image open(const std::string& bytes) const {
        write_file(folder.path() + "/file", bytes);
        return open_image_file(folder.path() + "/file");
    }

    Fd create_output() const { return open_file(output, O_RDWR | O_CREAT | O_TRUNC); }

    TemporaryDirectory folder;
    std::string root = folder.path() + "/root";
    std::string output = folder.path() + "/output.sqsh";
};

std::string sif(const std::string& squashfs, const std::string& oci_config, uint64_t filesystem = 1,
                uint64_t type = 0x4004) {
    std::string bytes(8192, '\0');
    const auto put = [&](size_t offset, size_t size, uint64_t value) {
        for (size_t index = 0; index < size; ++index) {
            bytes[offset + index] = static_cast<char>(value >> (8 * index));
        }
    };
    const auto describe = [&](size_t at, uint64_t kind, const std::string& data) {
        put(at, 5, kind | uint64_t{1} << 32);
        put(at + 17, 8, bytes.size());
        put(at + 25, 8, data.size());
        bytes += data;
    };
    bytes.replace(32, 12, std::string("SIF_MAGIC\00001", 12));
    put(88, 8, 3);
    put(96, 8, 4096);
    if (!oci_config.empty()) {
        describe(4096, 0x4006, oci_config);
        bytes.replace(4096 + 73, 15, "oci-config.json");
    }
    describe(4096 + 585, type, squashfs);
    put(4096 + 585 + 201, 8, filesystem | uint64_t{2} << 32);
    return bytes;
}

std::string enroot_rc(const std::string& entrypoint, const std::string& command) {
    return fmt::format(
        "# maintainer someone\n\nmkdir -p \"/my work\" 2> /dev/null\n"
        "cd \"/my work\" && unset OLDPWD || exit 1\n\n"
        "if [ -s /etc/rc.local ]; then\n    . /etc/rc.local\nfi\n\n"
        "if [ $# -gt 0 ]; then\n    exec {0} \"$@\"\nelse\n    exec {0} {1}\nfi\n",
        entrypoint, command);
}

}  // namespace

TEST_CASE("an image's configuration is read, whoever wrote it", "[convert]") {
    const ImageConfig config = parse_image_config(R"({"config": {"Entrypoint": [""], "Cmd": "run",
        "Env": ["A=$(x)=\n", "BASH_FUNC_module()=y", "bare"], "WorkingDir": "/w"}})");
    CHECK(config.env == Variables{{"A", "$(x)=\n"}, {"BASH_FUNC_module()", "y"}});
    CHECK(config.entrypoint.empty());
    CHECK(config.command == Words{"run"});
    CHECK(config.workdir == "/w");
    CHECK(parse_image_config(R"({"config": {"Env": null, "Cmd": null}})").env.empty());
    CHECK(parse_image_config("{}").command.empty());
    for (const std::string& bad :
         Words{"", "[]", "{", R"({"config": 1})", R"({"config": {"Env": [1]}})",
               R"({"config": {"Cmd": ["\u0000"]}})", std::string(100'000, '[')}) {
        CHECK_THROWS_AS(parse_image_config(bad), Error);
    }
}

TEST_CASE("a converted file carries its configuration", "[convert]") {
    ConvertRequest request =
        request_of({{file(".brolga-image.json/forged"), file("etc/environment", "A=2")}});
    request.config_json = R"({"config": {"Env": ["A=1"], "Entrypoint": ["/init"]}})";
    const Converted converted(request);
    const Image image = open_image_file(converted.path);
    CHECK(image.config.env == Variables{{"A", "1"}});
    CHECK(image.config.entrypoint == Words{"/init"});
    CHECK(image.owned_by_root);
    CHECK(image.offset == 0);
}

TEST_CASE("Enroot's files are read and rewritten, with any compressor", "[convert]") {
    const Workshop shop({{"etc/environment", "# note\nPATH=/opt/bin\nQ=\"a b\"\nRAW=$(x) 'y\n"},
                         {"etc/rc", enroot_rc(R"('/init' 'it'\''s' $'a\nb')", "'bash' ''")},
                         {"etc/rc.local", "# nothing\n"},
                         {"big", noise(300'000, 1, 8) + std::string(300'000, '\0') + "tail"}});
    REQUIRE(link(shop.at("big").c_str(), shop.at("same").c_str()) == 0);
    REQUIRE(symlink("big", shop.at("link").c_str()) == 0);
    const Words options =
        GENERATE(Words{"-comp", "lzo", "-noD"}, Words{"-comp", "lzo"},
                 Words{"-comp", "gzip", "-always-use-fragments"}, Words{"-comp", "xz"},
                 Words{"-comp", "lz4", "-no-fragments"}, Words{"-comp", "zstd"});
    const Image original = open_image_file(shop.mksquashfs(options));
    rewrite_image_file(original, shop.create_output().get());
    for (const Image& image : {original, open_image_file(shop.output)}) {
        CHECK(image.config.env ==
              Variables{{"PATH", "/opt/bin"}, {"Q", "a b"}, {"RAW", "$(x) 'y"}});
        CHECK(image.config.entrypoint == Words{"/init", "it's", "a\nb"});
        CHECK(image.config.command == Words{"bash", ""});
        CHECK(image.config.workdir == "/my work");
    }
    const Contents contents(shop.output);
    CHECK((contents.listing.at("same") == read_file(shop.at("big"), SIZE_MAX)));
    CHECK(contents.inodes.at("same") == contents.inodes.at("big"));
    CHECK(contents.listing.at("link") == "-> big");
}

TEST_CASE("an edited /etc/rc is run, and other owners are noticed", "[convert]") {
    const auto entrypoint = [](const Listing& files) {
        return open_image_file(Workshop(files).mksquashfs()).config.entrypoint;
    };
    const std::string rc = enroot_rc("", "'/bin/sh'");
    CHECK(entrypoint({{"etc/rc", rc}}).empty());
    CHECK(entrypoint({{"etc/rc", "module load x\n" + rc}}) == Words{"/bin/sh", "/etc/rc"});
    CHECK(entrypoint({{"etc/rc", rc}, {"etc/rc.local", "A=1"}}) == Words{"/bin/sh", "/etc/rc"});

    const Workshop plain(Listing{{"etc", "not a directory"}});
    CHECK(open_image_file(plain.mksquashfs()).owned_by_root);
    const Image foreign = open_image_file(plain.mksquashfs({"-force-uid", "7", "-force-gid", "7"}));
    CHECK_FALSE(foreign.owned_by_root);
    rewrite_image_file(foreign, plain.create_output().get());
    CHECK(open_image_file(plain.output).owned_by_root);
}

TEST_CASE("a SIF brings its own environment", "[convert]") {
    const Workshop shop(
        {{".singularity.d/runscript", "#!/bin/sh\nOCI_ENTRYPOINT='\"/init\"'\n"},
         {".singularity.d/env/10-docker2singularity.sh",
          "#!/bin/sh\nexport PATH=\"/opt/bin\"\nexport A=\"${A:-\"\\$1 \\\"x\\\"\"}\"\n"},
         {".singularity.d/env/90-environment.sh", "  export PATH=/mine:$PATH # mine\n"},
         {".singularity.d/env/99-base.sh", "if true; then PS1=x; fi\n"}});
    const std::string oci = R"({"Entrypoint": ["/init"], "WorkingDir": "/w"})";
    const auto open = [&] { return shop.open(sif(read_file(shop.mksquashfs(), SIZE_MAX), oci)); };

    Image image = open();
    CHECK(image.offset == 8192 + oci.size());
    CHECK(image.config.env == Variables{{"A", "$1 \"x\""}, {"PATH", "/mine:/opt/bin"}});
    CHECK(image.config.entrypoint == Words{"/init"});
    CHECK(image.config.workdir == "/w");
    CHECK(image.config.launcher.empty());

    write_file(shop.at(".singularity.d/runscript"), "#!/bin/sh\necho mine\n");
    write_file(shop.at(".singularity.d/env/91-environment.sh"),
               "set -- x\nexport B=$(echo made)\n");
    rewrite_image_file(open(), shop.create_output().get());
    image = open_image_file(shop.output);
    CHECK(image.config.entrypoint.empty());
    CHECK(image.config.command == Words{"/.singularity.d/runscript"});
    Words argv = image.config.launcher;
    REQUIRE(argv.size() == 6);
    argv[4] = shop.root + argv[4];
    argv.insert(argv.end(), {"printenv", "B"});
    CHECK(output_of(argv) == "made\n");
}

TEST_CASE("scripts are read as a shell would, or left to one", "[convert]") {
    const Words pieces{"A",  "B", "=",         "=",           "$A",          "${B}", "${C:-", "}",
                       "\"", "'", "\\",        " ",           "\n",          "#",    "x",     ":",
                       "$",  "`", "\nexport ", "\nexport A=", "\nexport B=", "\nC="};
    std::mt19937 random(1);
    int understood = 0;
    for (int round = 0; round < 1500; ++round) {
        std::string script = "export B=";
        for (size_t count = random() % 7; count > 0; --count) {
            script += pieces[random() % pieces.size()];
        }
        script += "\n";
        if (auto read = apply_exports(script, {{"A", "a  a"}})) {
            INFO(script);
            ++understood;
            const std::string shown = output_of(
                {"sh", "-c",
                 "export A='a  a'; eval \"$0\" >/dev/null; printenv A B; printenv C; true",
                 script});
            REQUIRE(shown == (*read)["A"] + "\n" + (*read)["B"] + "\n" +
                                 (read->contains("C") ? (*read)["C"] + "\n" : ""));
        }
    }
    CHECK(understood > 200);
    CHECK_FALSE(apply_exports("export P=/x:$FROM_THE_JOB", {}));
    CHECK_FALSE(apply_exports(". /opt/conda/activate", {}));
    CHECK_FALSE(literal_words("a; b"));
}

TEST_CASE("cut, foreign and mangled files are refused", "[convert]") {
    const Workshop shop({{"etc/environment", "A=1"}, {"data", noise(20'000, 1)}});
    const std::string good =
        read_file(shop.mksquashfs({"-noI", "-noD", "-noF", "-nopad", "-b", "4096"}), SIZE_MAX);
    const std::string wrapped = sif(good, "");
    CHECK_THROWS_WITH(shop.open(""), Contains("empty"));
    CHECK_THROWS_WITH(shop.open(tar({file("a")})), Contains("neither SquashFS nor SIF"));
    CHECK_THROWS_WITH(open_image_file(shop.root), Contains("not a regular file"));
    CHECK_THROWS_WITH(open_image_file(shop.at("absent")), Contains("No such file"));
    for (const std::string& cut :
         {good.substr(0, 50), good.substr(0, good.size() - 1), wrapped.substr(0, 4200),
          wrapped.substr(0, wrapped.size() - 1)}) {
        CHECK_THROWS_WITH(shop.open(cut), Contains("/file\"") && Contains("cut short"));
    }
    CHECK_THROWS_WITH(shop.open(sif(good, "", 5)), Contains("encrypted"));
    CHECK_THROWS_WITH(shop.open(sif(good, "", 2)), Contains("without a SquashFS"));
    CHECK_THROWS_WITH(shop.open(sif(good, "", 1, 0x400A)), Contains("OCI-SIF"));
    CHECK_THROWS_WITH(shop.open(std::string(good).replace(16, 4, 4, '\xf6')),
                      Contains("more fragments"));

    // The superblock is at the start, and the tables, left uncompressed, are at the end.
    std::mt19937 random(1);
    const Fd output = make_memory_file();
    int refused = 0;
    for (int round = 0; round < 600; ++round) {
        std::string mangled = good;
        mangled[round % 4 == 0 ? random() % 96 : good.size() - 1 - random() % 330] =
            static_cast<char>(random());
        try {
            rewrite_image_file(shop.open(mangled), output.get(), {.threads = 1});
        } catch (const Error&) {
            ++refused;
        }
    }
    CHECK(refused > 100);
}

TEST_CASE("a directory becomes an image", "[convert]") {
    const Workshop shop(
        {{"a/data", noise(200'000, 1)}, {"a/.wh.kept", "w"}, {"tmp/x", "x"}, {"sparse", "s"}});
    REQUIRE(link(shop.at("a/data").c_str(), shop.at("same").c_str()) == 0);
    REQUIRE(symlink("/etc/passwd", shop.at("link").c_str()) == 0);
    REQUIRE(mkfifo(shop.at("pipe").c_str(), 0640) == 0);
    REQUIRE(truncate(shop.at("sparse").c_str(), 1 << 20) == 0);
    const ImageConfig config{.env = {{"A", "1"}}, .command = {"run"}, .workdir = "/a"};
    const std::string inside = shop.at("self.sqsh");
    convert_directory(shop.root, config, open_file(inside, O_RDWR | O_CREAT).get(), {}, {"/tmp/x"});

    Contents contents(inside);
    contents.listing.erase(".brolga-image.json");
    CHECK((contents.listing == Listing{{"a", "/"},
                                       {"a/.wh.kept", "w"},
                                       {"a/data", noise(200'000, 1)},
                                       {"link", "-> /etc/passwd"},
                                       {"pipe", "|"},
                                       {"same", noise(200'000, 1)},
                                       {"sparse", "s" + std::string((1 << 20) - 1, '\0')},
                                       {"tmp", "/"}}));
    CHECK(contents.inodes.at("same") == contents.inodes.at("a/data"));
    CHECK(open_image_file(inside).config.env == config.env);
    CHECK(open_image_file(inside).config.workdir == "/a");
}

}  // namespace brolga::parallax::convert_test

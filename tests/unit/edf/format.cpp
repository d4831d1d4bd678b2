#include <fmt/core.h>

#include "edf/limits.hpp"
#include "tests/unit/edf/fixture.hpp"

namespace brolga::edf {

using Catch::Contains;
using List = std::vector<std::string>;
using Pairs = std::vector<std::pair<std::string, std::string>>;

TEST_CASE_METHOD(Fixture, "An empty EDF has the production engine's defaults") {
    const Environment environment = read("");
    CHECK(!environment.image);
    CHECK(!environment.entrypoint.value);
    CHECK(environment.writable.value);
}

TEST_CASE_METHOD(Fixture, "Image files become absolute and references stay as written") {
    for (const auto& [typed, meant] : Pairs{{"app.sqsh", here + "/app.sqsh"},
                                            {"images/a#1+b.sif", here + "/images/a#1+b.sif"},
                                            {"./app", here + "/app"},
                                            {"~/a.sqsh", "/users/ann/a.sqsh"},
                                            {"${SCRATCH}//a.sqsh", "/scratch/ann/a.sqsh"},
                                            {"oci:dir:v1", "oci:" + here + "/dir:v1"},
                                            {"oci-archive:~/a.tar", "oci-archive:/users/ann/a.tar"},
                                            {"docker-archive:/a.tar", "docker-archive:/a.tar"},
                                            {"containers-storage:app", "containers-storage:app"},
                                            {"team/app:v1.sif", "team/app:v1.sif"},
                                            {" me@reg.example#a/b:1 ", "me@reg.example#a/b:1"}}) {
        CHECK(shown("image = '" + typed + "'").image->value == meant);
    }
}

TEST_CASE_METHOD(Fixture, "Every form of mount") {
    context.variables["ODD"] = "/a:b,c$X";
    const std::string parent = std::filesystem::path(here).parent_path();
    for (const auto& [typed, meant] : Pairs{{"/a/", "/a:/a"},
                                            {"/a:/b/:ro+private", "/a:/b:ro+private"},
                                            {"/a:/b:ro,rshared", "/a:/b:ro+rshared"},
                                            {"/a : /b", "/a:/b"},
                                            {"/:/host", "/:/host"},
                                            {"./d:./t", here + "/d:" + here + "/t"},
                                            {"../d:/t", parent + "/d:/t"},
                                            {"/a/../b:/t", "/a/../b:/t"},
                                            {"~:~/h", "/users/ann:/users/ann/h"},
                                            {"/é t\\e:/b", "/é t\\e:/b"},
                                            {"${NONE:-/x}:${NONE:-/y}:ro", "/x:/y:ro"},
                                            {"tmpfs:/t", "tmpfs:/t"}}) {
        CHECK(mounts_of(shown("mounts = '" + typed + "'")) == List{meant});
    }
    const auto mounts =
        launched("mounts = ['$ODD:/t', '/d.sqsh:/d:sqsh', 'tmpfs:/t', 'umount:/u', '${NONE:-}']")
            .mounts;
    REQUIRE(mounts.size() == 4);
    CHECK(mounts[0].source == "/a:b,c$X");
    CHECK(mounts[1].kind == Mount::Kind::squashfs);
    CHECK(mounts[2].kind == Mount::Kind::tmpfs);
    CHECK(mounts[3].kind == Mount::Kind::umount);
    CHECK(mounts_of(read("mounts = ['/a', '/b', '/a/']")) == List{"/a:/a", "/b:/b"});
    CHECK(read("mounts = ['/a:/t', '/b:/t', '/a:/t']").mounts.size() == 3);
}

TEST_CASE_METHOD(Fixture, "Files as people save them give the clean file's result") {
    const std::string clean = "writable = false\nmounts = ['/é']\n[env]\nN = '8'\nB = 'true'\n";
    const std::string expected = serialise(read(clean));
    std::string wide = "\xff\xfe";
    for (const char16_t unit :
         std::u16string(u"writable = false\r\nmounts = ['/é']\r\n[env]\r\nN = '8'\r\nB = 'true'")) {
        wide += {static_cast<char>(unit), '\0'};
    }
    for (const std::string& text :
         List{"\xef\xbb\xbf" + clean, wide,
              "writable = false\r\nmounts = ['/é']\r\n[env]\r\nN = '8'\r\nB = 'true'\r\n",
              "writable = false\rmounts = ['/é']\r[env]\rN = '8'\rB = 'true'",
              "writable = 'False'\nmounts = '/é/'\n[env]\nN = 8\nB = true"}) {
        CHECK(serialise(read(text)) == expected);
    }
    CHECK(values_of(read("env = {'é' = 12.10, H = 0x1F, D = 2024-01-02}").env) ==
          Variables{{"é", "12.10"}, {"H", "0x1F"}, {"D", "2024-01-02"}});
}

TEST_CASE_METHOD(Fixture, "Annotation keys are flattened however they are written") {
    for (const char* text : {"[annotations]\na.b.c = 1", "[annotations]\n'a.b.c' = '1'",
                             "[annotations.a.b]\nc = '1'", "annotations = {a = {'b.c' = 1}}"}) {
        CHECK(values_of(read(text).annotations) == Variables{{"a.b.c", "1"}});
    }
}

TEST_CASE_METHOD(Fixture, "A mistake is named, with its line") {
    for (const auto& [text, cause] :
         Pairs{{"image = “ubuntu”", "curly quotes"},
               {"image\u00a0= 'a'", "no-break"},
               {"image = ubuntu", "text goes in quotes"},
               {"image = 'caf\xe9'", "not UTF-8"},
               {"mounts = [...]", "placeholder"},
               {"imgae = 'a'", "did you mean \"image\"?"},
               {"volumes = []", "did you mean \"mounts\"?"},
               {"NCCL_DEBUG = 'INFO'", "[env]"},
               {"image = ['a']", "must be a string"},
               {"entrypoint = '/bin/sh'", "true or false"},
               {"env = ['A=b']", "must be a table"},
               {"env = {'A=b' = 'c'}", "cannot be the name"},
               {R"(env = {A = "\u0000"})", "NUL"},
               {"image = '${SCRACH}/a'", "did you mean ${SCRATCH}?"},
               {"image = '${NOPE:-}'", "would run on the host"},
               {"mounts = '${NOPE}'", "NOPE is not defined"},
               {"image = '${A'", "no closing"},
               {"image = '${A%.x}'", "not a supported form"},
               {"mounts = '/a:b'", "not an absolute path"},
               {"mounts = '/a:ro'", "flags where its target belongs"},
               {"mounts = ':/b'", "source is empty"},
               {"mounts = '/a:/'", "root"},
               {"mounts = '/a:/b:ro:rw'", "too many colons"},
               {"mounts = '/a:/b:ro+rw'", "contradict"},
               {"mounts = '/a:/b:privat'", "did you mean \"private\"?"},
               {"mounts = '/a:/a,/b:/b'", "an entry of its own"},
               {"mounts = '~nobody-at-all/x'", "no user"},
               {"mounts = '/a:ro,nosuid'", "flags where its target belongs"},
               {"mounts = '/a:/b/..'", "root"},
               {"base_environment = './a.sif'", "looks like an image"},
               {"base_environment = 'a:1'", "looks like an image"},
               {"devices = 'gpu0'", "CDI name"},
               {"devices = 'a.com/g=0'", "not a valid CDI name"},
               {"devices = 'a/gpu=0'", "not a valid CDI name"},
               {"devices = 'a.com/gpu=0,1'", "an entry of its own"},
               {"devices = '/dev/null:/x:ro'", "PATH[:TARGET][:ACCESS]"},
               {"devices = '/dev/null:x'", "PATH[:TARGET][:ACCESS]"},
               {"annotations.com.hooks.cxi.enable = true", "\"com.hooks.cxi.enabled\"?"},
               {"annotations.com.hook.ssh.port = 1", "\"com.hooks.ssh.port\"?"},
               {"annotations = {a.b = 1, 'a.b' = 2}", "another value"}}) {
        CHECK_THAT(refusal("# first\n" + text),
                   Contains("e.toml:2: ") && Contains("    2 | ") && Contains(cause));
    }
    CHECK_THAT(refusal("[env]\nmounts = ['/a']"), Contains("stands below [env]"));
    CHECK_THAT(refusal("[annotations]\nwritable = true"), Contains("stands below [annotations]"));
    CHECK(read("[env]\n'image' = 'mine'").env.at("image").value == "mine");
}

TEST_CASE_METHOD(Fixture, "All of a file's errors come at once, in order") {
    CHECK_THAT(refusal("mounts = ['/a:b',\n'$NOPE']\nimage = “x”\nwritabel = true\n"),
               Catch::Matches(R"([^]*toml:1:[^]*toml:2:[^]*toml:3:[^]*toml:4:[^]*)"));
}

TEST_CASE_METHOD(Fixture, "Doubtful annotations and variables get a warning") {
    const Environment environment = read(R"(image = "a"
        env = {A = "${CUDA_HOME}", B = "${C:-}", D = "/users/<user>", E = "{{json}}"}
        [annotations]
        com.hooks.cix.enabled = true
        com.sarus.podman_path = "/x"
        com.sarus.perfmon = true
        com.hooks.test1.enabled = true
        com.hooks.ssh.enabled = "yes"
        com.brolga.remember = "no"
        org.example.anything = 1)");
    CHECK(advise(environment).size() == 5);
    CHECK_THAT(text_of(advise(environment)), Contains("\"com.hooks.cxi.enabled\"?") &&
                                                 Contains("no effect") && Contains("\"<user>\""));
    CHECK_THAT(text_of(advise(read("mounts = '/l/$SLURM_JBO_ID'"))), Contains("${SLURM_JOB_ID}?"));
    CHECK(environment.switched_on("com.sarus.perfmon"));
    CHECK(unconfirmed_variables(environment).size() == 1);
    CHECK_THAT(failure([&] { check_image_variables(environment, {}); }), Contains("CUDA_HOME"));
    CHECK_NOTHROW(check_image_variables(environment, {{"CUDA_HOME", "/cuda"}}));
    CHECK_THAT(failure([&] { check(read("env = {A = '$B', B = 'x'}"), site, Place::submission); }),
               Contains("cannot use one another"));
}

TEST_CASE_METHOD(Fixture, "Names are found on EDF_PATH, then in the site's directories") {
    context.variables["HOME"] = here;
    site.edf_dirs = {here + "/shared"};
    for (const std::string where : {".edf", "one", "two", "shared"}) {
        write(where + "/torch.toml", "image = 'from" + where + "'");
    }
    write("shared/jax.toml", "");
    write("local.toml", "");
    CHECK(load("torch", context, site).image->value == "from.edf");
    context.variables["EDF_PATH"] = here + "/none:" + here + "/two:" + here + "/one";
    CHECK(read("base_environment = ['torch', 'jax']").image->value == "fromtwo");
    const auto found = list(context, site);
    REQUIRE(found.size() == 2);
    CHECK(found[1].path == here + "/two/torch.toml");
    for (const auto& [name, hint] : Pairs{{"troch", "did you mean \"torch\"?"},
                                          {"local", "\"./local.toml\""},
                                          {"torch.toml", "without \".toml\""}}) {
        CHECK_THAT(failure([&, &typed = name] { load(typed, context, site); }), Contains(hint));
    }
}

TEST_CASE_METHOD(Fixture, "Bases") {
    SECTION("a relative one starts from the working directory") {
        write("sub/top.toml", "base_environment = './base.toml'");
        write("sub/base.toml", "");
        CHECK_THAT(failure([&] { load("sub/top.toml", context, site); }),
                   Contains("not from the EDF's"));
    }
    SECTION("a cycle is named") {
        write("a.toml", "base_environment = './b.toml'");
        write("b.toml", "base_environment = 'a.toml'");
        CHECK_THAT(refusal("base_environment = 'a.toml'"),
                   Contains("cycle: a.toml -> ./b.toml -> a.toml"));
    }
    SECTION("what is overridden is never expanded, and the rest once") {
        write("a.toml",
              "image = '$NOPE'\nworkdir = '/w'\nenv.A = '$$HOME'\n"
              "annotations.com.hooks.cxi.enabled = true");
        const Environment environment = launched(
            "base_environment = 'a.toml'\nimage = 'b'\nworkdir = ''\n"
            "annotations.cxi.enabled = false");
        CHECK(environment.env.at("A").value == "$HOME");
        CHECK(environment.env.at("A").origin.to_string() == "a.toml:3");
        CHECK(!environment.workdir);
        CHECK(values_of(environment.annotations) == Variables{{"cxi.enabled", "false"}});
    }
}

TEST_CASE_METHOD(Fixture, "Input past a limit is refused") {
    const auto repeated = [](const std::string& text, size_t count) {
        std::string out;
        while (count-- > 0) {
            out += text;
        }
        return out;
    };
    context.variables["BIG"] = std::string(60000, 'x');
    for (const std::string& text :
         {std::string(limits::file_bytes + 1, '#'), "[annotations" + repeated(".a", 100000) + "]",
          "annotations = " + repeated("{a=", 100) + "1" + repeated("}", 100),
          "image = '" + repeated("${A:-", 10000) + "'", std::string("env.A = '$BIG$BIG'"),
          std::string("env = {A = '$BIG', B = '$BIG'}"),
          "mounts = [" + repeated("'/a',", 1001) + "]"}) {
        CHECK_THAT(refusal(text), Contains("limit"));
    }
    CHECK_THAT(refusal("\n[env" + repeated(".a", 40) + "]"), Contains(":2: a key is nested"));
    CHECK_THAT(refusal(repeated("a = “b”\n", 1000)), Contains("stopped after 50"));
    CHECK(read("env.A = '" + repeated("a.", 100) + "' # " + repeated("a.", 100)).env.size() == 1);

    write("0.toml", "");
    for (int level = 1; level <= 10; ++level) {
        write(fmt::format("{}.toml", level),
              fmt::format("base_environment = '{}.toml'", level - 1));
    }
    CHECK(refusal("base_environment = '9.toml'").empty());
    CHECK_THAT(refusal("base_environment = '10.toml'"), Contains("limit of 10 levels"));
    CHECK_THAT(refusal("base_environment = [" + repeated("'9.toml',", 20) + "]"),
               Contains("more bases than the limit"));
}

TEST_CASE_METHOD(Fixture, "Variables are settled by whoever knows them") {
    context.variables.insert({{"SLURM_JOB_NAME", "set"}, {"SLURM_PROCID", "0"}});
    const std::string text = R"(image = "/i/$SLURM_JOB_ID.sqsh"
        mounts = "/l/${SLURM_JOB_ID}:/l"
        workdir = "${SCRATCH}"
        [env]
        PATH = "${PATH}:/x"
        CACHE = "${HOME}/${SLURM_JOB_NAME}"
        RANK = "${SLURM_PROCID}"
        LIBS = "/x:${LIBS}")";
    const Environment before = shown(text);
    CHECK(before.image->value == "/i/$SLURM_JOB_ID.sqsh");
    CHECK(before.mounts[0].source == "/l/${SLURM_JOB_ID}");
    CHECK(values_of(before.env) == Variables{{"PATH", "/host/bin:/x"},
                                             {"CACHE", "/users/ann/set"},
                                             {"RANK", "0"},
                                             {"LIBS", "/x:${LIBS}"}});
    CHECK(!submitted_image(read(text), site));

    const Variables job{{"SLURM_JOB_ID", "7"}, {"SLURM_PROCID", "4"}, {"PATH", "/job"}};
    const Variables image{{"PATH", "/img"}, {"HOME", "/root"}, {"LIBS", "$y"}, {"SCRATCH", "/s"}};
    const Environment after = launched(text, job, image);
    CHECK(after.image->value == "/i/7.sqsh");
    CHECK(after.mounts[0].source == "/l/7");
    CHECK(after.workdir->value == "/s");
    CHECK(values_of(after.env) ==
          Variables{
              {"PATH", "/img:/x"}, {"CACHE", "/users/ann/set"}, {"RANK", "4"}, {"LIBS", "/x:$y"}});
    CHECK(container_variables(after, {{"SLURM_PROCID", "5"}}, image).at("RANK") == "5");
    CHECK(launched(text, job, {{"LIBS", ""}}).env.at("PATH").value == "/host/bin:/x");
    CHECK_THAT(failure([&] { launched(text, job); }), Contains("e.toml:8: the variable LIBS"));
}

TEST_CASE_METHOD(Fixture, "A container's variables: the EDF over the image over the job") {
    const Variables job{{"A", "job"},
                        {"B", "job"},
                        {"C", "job"},
                        {"GONE", "job"},
                        {"HOME", "/users/a"},
                        {"LC_TIME", "de"},
                        {"LANG", "de"},
                        {"LD_PRELOAD", "/l"},
                        {"LD_LIBRARY_PATH", "/l"},
                        {"PATH", "/mine:/bin"},
                        {"SLURM_PROCID", "3"},
                        {"PMIX_MCA_psec", "job"},
                        {"CUDA_VISIBLE_DEVICES", "1"}};
    const Variables image{{"A", "image"},    {"B", "image"},   {"GONE", "image"},
                          {"HOME", "/root"}, {"PATH", "/img"}, {"CUDA_VISIBLE_DEVICES", "0"}};
    const std::string env =
        "env = {A = 'edf', GONE = '', SLURM_PROCID = 9, PMIX_MCA_psec = 'edf', PMI_X = 'edf'}\n";
    CHECK(container_variables(launched(env + "image = 'a'"), job, image) ==
          Variables{{"A", "edf"},
                    {"B", "image"},
                    {"C", "job"},
                    {"HOME", "/users/a"},
                    {"PATH", "/img"},
                    {"SLURM_PROCID", "3"},
                    {"PMIX_MCA_psec", "edf"},
                    {"PMI_X", "edf"},
                    {"CUDA_VISIBLE_DEVICES", "1"}});
    CHECK(container_variables(launched("image = 'a'"), job, {}).at("PATH") ==
          "/mine:/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin");
    const Variables on_host = container_variables(launched(env), job, {});
    CHECK(on_host.at("A") == "edf");
    CHECK(on_host.at("LD_PRELOAD") == "/l");
    CHECK(on_host.at("PATH") == "/mine:/bin");
}

TEST_CASE_METHOD(Fixture, "Values from the command line are never expanded") {
    Environment environment;
    set_image(environment, "$A.sqsh", context, {"--container-image"});
    set_workdir(environment, "/${B}/", {"--container-workdir"});
    add_mount(environment, "/$$:/t", context, {"--container-mounts"});
    set_variable(environment, "V", "${", {"--container-env"});
    environment = resolve(deserialise(serialise(environment)), {}, {});
    CHECK(environment.image->value == here + "/$A.sqsh");
    CHECK(environment.workdir->value == "/${B}");
    CHECK(environment.mounts[0].source == "/$$");
    CHECK(environment.env.at("V").value == "${");
    CHECK_THAT(failure([&] { add_mount(environment, "/a:b", context, {"--container-mounts"}); }),
               Contains("--container-mounts: "));
}

TEST_CASE_METHOD(Fixture, "A mount within another must fit what the host has there") {
    write("d/file", "");
    write("d/sub/file", "");
    std::filesystem::create_symlink("/proc", here + "/d/link");
    const auto errors = [&](const std::string& mounts) {
        return text_of(inspect(read("mounts = [" + mounts + "]"), site, Place::here).errors);
    };
    CHECK_THAT(errors("'d/file:/d/sub', 'd:/d'"), Contains("a file cannot be mounted on"));
    CHECK_THAT(errors("'d:/d', 'd:/d/sub/file'"), Contains("a directory cannot be mounted on"));
    CHECK(errors("'d:/d', 'd/file:/d/sub/file', 'd:/d/new/er', 'd/file:/d/link'").empty());
    CHECK(errors("'d:/d', 'tmpfs:/d', 'd/file:/d/sub'").empty());
    CHECK(errors("'d:/d', 'd/file:/d/sub', 'd:/d/sub'").empty());
}

TEST_CASE_METHOD(Fixture, "What is legal but will not do what it seems to gets a warning") {
    const auto advice = [&](const std::string& text) {
        return text_of(advise(read("image = 'a'\n" + text)));
    };
    CHECK_THAT(advice("[annotations]\nNCCL_DEBUG = 'INFO'"), Contains("below [env]"));
    CHECK_THAT(advice("[env]\n'com.hooks.cxi.enabled' = true"), Contains("below [annotations]"));
    CHECK_THAT(advice("[env]\nmount = '/a'"), Contains("did you mean \"mounts\""));
    CHECK_THAT(advice("[env]\nCACHE = '~/cache'"), Contains("${HOME}"));
    CHECK_THAT(advice("mounts = '/a:/b,/c'"), Contains("an entry of its own"));
    CHECK(advice("mounts = '/a,b'\nannotations.note = 'x'\n"
                 "[env]\nWORKDIR = '/w'\n'image' = 'i'\nhttp_proxy = 'p'")
              .empty());
}

TEST_CASE_METHOD(Fixture, "What is missing weighs differently on a login node") {
    write("a.sqsh", "hsqs");
    write("[set]/x", "");
    const auto found = [&](const std::string& text, Place place) {
        const Findings findings = inspect(read("image = 'a.sqsh'\n" + text), site, place);
        return std::pair(text_of(findings.errors), text_of(findings.warnings));
    };
    CHECK(found("mounts = './no'", Place::submission).first.empty());
    CHECK_THAT(found("mounts = './no'", Place::submission).second, Contains("does not exist"));
    for (const Place place : {Place::node, Place::here}) {
        CHECK_THAT(found("mounts = './no'", place).first, Contains("does not exist"));
        CHECK_THAT(found("devices = '/dev/none'", place).first, Contains("does not exist"));
        CHECK_THAT(found("devices = '/dev/null:/dev/x'", place).first, Contains("the host's"));
        CHECK_THAT(found("mounts = '/dev/null:/dev/x'", place).first, Contains("the host's"));
        CHECK_THAT(found("devices = '/etc'", place).first, Contains("not a device"));
        CHECK_THAT(found("mounts = 'e.toml:/d:sqsh'", place).first, Contains("not a SquashFS"));
        CHECK(found("mounts = ['./no:/n:nofail', './[set]', 'a.sqsh:/d:sqsh', 'tmpfs:/t']\n"
                    "devices = ['/dev/null:/x:rw', 'a.com/gpu=0']",
                    place) == std::pair<std::string, std::string>());
    }
    for (const std::string word : {"<user>", "[your_username]", "{{username}}", "{arch}"}) {
        for (const std::string key : {"mounts", "workdir"}) {
            CHECK_THAT(found(fmt::format("{} = '/u/{}'", key, word), Place::submission).first,
                       Contains("placeholder \"" + word + "\""));
        }
    }
    CHECK_THAT(failure([&] { check(read("image = 'no.sqsh'"), site, Place::submission); }),
               Contains("no.sqsh\" does not exist"));
}

}  // namespace brolga::edf

#include "ctl/apptainer/command_line.hpp"

#include <catch2/catch.hpp>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"

using namespace brolga;
using namespace brolga::ctl::apptainer;

namespace {

using Words = std::vector<std::string>;
using Binds = std::vector<Bind>;
using Verb = CommandLine::Verb;

CommandLine parse(std::string_view text, const Variables& variables = {}) {
    return parse_command_line(split(text, ' '), variables);
}

std::string refusal(std::string_view text, const Variables& variables = {}) {
    try {
        parse(text, variables);
    } catch (const UsageError& error) {
        return error.what();
    }
    return "accepted";
}

std::string replaced(const std::string& text, std::string_view special, char before) {
    std::string result;
    for (const char letter : text) {
        result.append(special.find(letter) != std::string_view::npos ? 1 : 0, before) += letter;
    }
    return result;
}

}  // namespace

TEST_CASE("cwltool's options are read, and the command's are left alone") {
    const CommandLine line = parse(
        "--quiet run --contain --ipc --cleanenv --no-eval --pid --home /out:/h --bind /t:/tmp "
        "--mount=type=bind,source=/a,target=/b,readonly --pwd /h --net --network none --nv "
        "x.sif ls --bind -l");
    CHECK(line.verb == Verb::run);
    CHECK(line.image == "x.sif");
    CHECK(line.command == Words{"ls", "--bind", "-l"});
    CHECK(line.binds == Binds{{"/t", "/tmp"}, {"/a", "/b", true}});
    CHECK((line.home == "/out:/h" && line.directory == "/h" && !line.no_home));
    CHECK((line.contain && line.own_ipc && line.clean_variables && line.own_pids));
    CHECK((line.no_network && line.gpus));
}

TEST_CASE("letters may be joined, and carry their value") {
    const CommandLine line = parse("exec -ecB/a -B=/b -pB c,,/d::ro -- -x.sif true");
    CHECK((line.clean_variables && line.contain && line.own_pids && !line.own_ipc));
    CHECK(line.binds == Binds{{"/a"}, {"/b"}, {"c"}, {"/d", "", true}});
    CHECK(line.image == "-x.sif");
}

TEST_CASE("Apptainer's variables beat Singularity's, and options beat both") {
    const CommandLine line =
        parse("exec --pwd /given -B /c x true", {{"SINGULARITYENV_A", "old"},
                                                 {"APPTAINERENV_A", "new"},
                                                 {"SINGULARITYENV_B", ""},
                                                 {"SINGULARITY_BIND", "/old"},
                                                 {"APPTAINER_BIND", "/a"},
                                                 {"SINGULARITY_BINDPATH", "/b"},
                                                 {"APPTAINER_PWD", "/variable"},
                                                 {"APPTAINER_CLEANENV", "1"},
                                                 {"APPTAINER_CONTAIN", "false"},
                                                 {"APPTAINER_CACHEDIR", "/cache"}});
    CHECK(line.variables == Variables{{"A", "new"}, {"B", ""}});
    CHECK(line.binds == Binds{{"/a"}, {"/b"}, {"/c"}});
    CHECK((line.directory == "/given" && line.clean_variables && !line.contain));
}

TEST_CASE("pull's file is named in either way, or after the image") {
    CHECK(parse("pull --name a.simg docker://x").output == "a.simg");
    CHECK(parse("pull a.sif docker://x").output == "a.sif");
    CHECK(parse("pull docker://host:5000/team/app:1.2").output == "app_1.2.sif");
    CHECK(parse("pull docker://app").output == "app_latest.sif");
    CHECK(parse("pull https://host/app:1").output == "app:1");
    CHECK(parse("pull --name a docker://x", {{"APPTAINER_PULLFOLDER", "/d"}}).output == "/d/a");
    CHECK(parse("pull --dir d docker://x", {{"SINGULARITY_PULL_NAME", "b"}}).output == "d/b");
    const CommandLine line = parse("pull docker://x --no-https -F");
    CHECK((line.image == "docker://x" && line.force && line.plain_http));
}

TEST_CASE("help and the version need nothing else") {
    CHECK(parse("--version").verb == Verb::version);
    for (const char* text : {"--help", "exec -h", "pull --help"}) {
        CHECK(parse(text).verb == Verb::help);
    }
}

TEST_CASE("anything else is refused by name") {
    for (const auto& [text, name] : std::vector<std::pair<const char*, const char*>>{
             {"exec --overlay=o.img x true", "\"--overlay\""},
             {"exec --containall x true", "\"--containall\""},
             {"exec --clean x true", "\"--clean\""},
             {"exec -eC x true", "\"-C\""},
             {"exec --force x true", "\"--force\""},
             {"exec --pid=false x true", "\"--pid\""},
             {"exec --net x true", "\"--net\""},
             {"exec --net --network bridge x true", "\"--network\""},
             {"exec -B /a:/b:image-src=/ x true", "\"image-src=/\""},
             {"exec -B /a:b x true", "\"b\""},
             {"exec --mount type=tmpfs,dst=/b x true", "\"type=tmpfs\""},
             {"exec --mount src=/a x true", "target is missing"},
             {"exec --bind", "\"--bind\" needs"},
             {"exec x", "needs a command"},
             {"--debug exec x true", "\"--debug\""},
             {"pull --name a b docker://x", "one file"},
             {"build x.sif x.def", "\"build\""}}) {
        INFO(text << ": " << refusal(text));
        CHECK(refusal(text).find(name) != std::string::npos);
    }
    CHECK(refusal("run x", {{"SINGULARITY_OVERLAY", "o.img"}}).ends_with("SINGULARITY_OVERLAY"));
    CHECK(refusal("run x", {{"APPTAINER_DNS", "a"}}).ends_with("APPTAINER_DNS"));
    CHECK(refusal("pull docker://x", {{"APPTAINER_PULL_ARCH", "a"}}).ends_with("_PULL_ARCH"));
    const Variables login{{"APPTAINER_DOCKER_USERNAME", "a"}};
    CHECK(refusal("run docker://x", login).ends_with("_DOCKER_USERNAME"));
    CHECK(refusal("run x.sif", login) == "accepted");
}

TEST_CASE("any mounts and command survive being written in any spelling") {
    std::mt19937 dice(17);
    const auto text = [&] {
        constexpr std::string_view letters = "ab/,:\"= -$'";
        std::string result = "/";
        for (size_t left = dice() % 8; left > 0; --left) {
            result += letters[dice() % letters.size()];
        }
        return result;
    };
    for (int round = 0; round < 500; ++round) {
        Words words{"exec"};
        Binds binds;
        const bool as_csv = dice() % 2 == 0;
        for (size_t left = dice() % 4; left > 0; --left) {
            const Bind& bind = binds.emplace_back(Bind{text(), text(), dice() % 2 == 0});
            const std::string value =
                as_csv ? "type=bind,\"src=" + replaced(bind.source, "\"", '"') +
                             "\",\"target=" + replaced(bind.target, "\"", '"') +
                             (bind.read_only ? "\",ro" : "\"")
                       : replaced(bind.source, ",:", '\\') + ":" +
                             replaced(bind.target, ",:", '\\') + (bind.read_only ? ":ro" : "");
            const std::string option = as_csv ? "--mount" : dice() % 2 == 0 ? "--bind" : "-B";
            if (dice() % 2 == 0) {
                words.insert(words.end(), {option, value});
            } else {
                words.emplace_back(option).append("=").append(value);
            }
        }
        const Words command{text().substr(1), "--pid", text()};
        words.emplace_back("image.sif");
        words.insert(words.end(), command.begin(), command.end());
        INFO(shell_words(words));
        const CommandLine line = parse_command_line(words, {});
        REQUIRE((line.binds == binds && line.command == command && !line.own_pids));
    }
}

TEST_CASE("random words are refused, or name an image that was among them") {
    const Words pieces{
        "",      "-",       "--",   "=", "B", "c", "bind", "mount", "--net", "--name",
        "--pwd", "src=/a,", "dst=", "/", ":", ",", "\\",   "\"",    "ro",    std::string(1, '\0')};
    std::mt19937 dice(17);
    int accepted = 0;
    for (int round = 0; round < 3000; ++round) {
        Words words{Words{"exec", "run", "pull"}[dice() % 3]};
        for (size_t left = dice() % 6; left > 0; --left) {
            words.emplace_back();
            for (size_t parts = dice() % 4; parts > 0; --parts) {
                words.back() += pieces[dice() % pieces.size()];
            }
        }
        INFO(shell_words(words));
        try {
            const CommandLine line = parse_command_line(words, {});
            REQUIRE(std::count(words.begin() + 1, words.end(), line.image) > 0);
            ++accepted;
        } catch (const UsageError& refused) {
            REQUIRE(*refused.what() != '\0');
        }
    }
    CHECK(accepted > 500);
}

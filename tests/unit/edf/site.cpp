#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/document.hpp"
#include "edf/limits.hpp"
#include "tests/unit/edf/fixture.hpp"

namespace brolga::edf {

using Catch::Contains;
using List = std::vector<std::string>;

TEST_CASE("The shipped configuration and the manual have every key, with its default") {
    const auto defaults = site_settings(Site{});
    const Site shipped = load_site("packaging");
    CHECK(site_settings(shipped) == defaults);
    const Environment laid = apply_site({.image = {{"a"}}}, shipped, {});
    CHECK(serialise(laid) == serialise({.image = {{"a"}}}));
    const std::string file = read_file("packaging/brolga.toml", limits::file_bytes);
    const std::string manual = read_file("docs/reference/configuration.md", limits::file_bytes);
    for (const auto& [name, value] : defaults) {
        const std::string key = split(name, '.').back();
        INFO(name);
        CHECK(file.find("\n" + key + " = ") != std::string::npos);
        CHECK(manual.find("`" + key + "`") != std::string::npos);
    }
}

TEST_CASE("Every name of every shipped feature is a known annotation") {
    const auto& known = known_annotations();
    for (const auto& file : std::filesystem::directory_iterator("hooks/features")) {
        const std::string name = file.path().stem();
        const List same = spellings(name + ".enabled");
        INFO(name);
        CHECK(std::count(known.begin(), known.end(), name + ".enabled") == 1);
        Faults faults;
        const Node feature =
            parse_document(read_file(file.path(), limits::file_bytes), name, faults);
        for (const Node& key : feature.children) {
            for (const Node& entry : key.children) {
                INFO(entry.key << " " << entry.text);
                if (key.key == "aliases" || key.key == "switches") {
                    CHECK(spellings(entry.text + (key.key == "aliases" ? ".enabled" : "")) == same);
                } else if (key.key == "options") {
                    CHECK(!annotation_slip(name + "." + entry.key));
                }
            }
        }
    }
}

TEST_CASE_METHOD(Fixture, "Fragments apply in name order") {
    write("site/brolga.d/20-b.toml", "timeouts.start = '7'\ndefaults.mounts = '/b'");
    write("site/brolga.d/10-a.toml", "timeouts.start = 6\nedf_dirs = '/y'");
    write("site/brolga.d/30-c.toml.rpmsave", "not TOML");
    configure("edf_dirs = ['/x']\n[timeouts]\nstart = 5\nstop = 9\n[defaults]\nmounts = ['/a']");
    CHECK(site.timeouts.start.count() == 7);
    CHECK(site.timeouts.stop.count() == 9);
    CHECK(site.edf_dirs == List{"/y"});
    CHECK(mounts_of(launched("image = 'a'")) == List{"/a:/a", "/b:/b"});
    CHECK(site_settings(load_site(here + "/absent")) == site_settings(Site{}));
}

TEST_CASE_METHOD(Fixture, "Settings that would be misread are refused") {
    const auto refused = [&](const char* text) { return failure([&] { configure(text); }); };
    CHECK_THAT(refused("podman.options = '--log-level debug'"), Contains("one argument"));
    CHECK_THAT(refused("policy.locked_mounts = '/apps/*'"), Contains("wildcards"));
    CHECK_THAT(refused("defaults.mounts = 'apps:/apps'"), Contains("is relative"));
    configure(
        "podman.run_options = ['--label=a b', '--label', 'c d']\n"
        "defaults.mounts = ['~', '${PWD}', 'tmpfs:/t']");
    CHECK(site.podman.run_options.size() == 3);
}

TEST_CASE_METHOD(Fixture, "An admin gets every mistake at once") {
    const std::string report = failure([&] {
        configure(R"([podman]
            paht = "/p"
            pull = "never"
            [images]
            pull = "nevre"
            site_stores = ["relative"]
            [timeouts]
            start = "2m"
            [defaults]
            image = "a"
            mounts = ["${SCRATCH}:/s:rx"]
            [polcy])");
    });
    for (const char* expected :
         {"brolga.toml:2: unknown key", "\"podman.path\"?", "move it below [images]", "\"never\"?",
          "toml:6: \"relative\" must be an absolute path", "of seconds", "toml:10: unknown key",
          "toml:11: unknown mount flag", "\"policy\"?"}) {
        CHECK_THAT(report, Contains(expected));
    }
}

TEST_CASE_METHOD(Fixture, "The site's defaults lie under the EDF") {
    configure(R"([defaults]
        mounts = ["/site:/data", "${SCRATCH}", "${PROJECT}:/p:nofail"]
        devices = ["/dev/fuse"]
        env = {A = "site", B = "site", PATH = "${PATH}:/site"}
        annotations.com.hooks = {cxi.enabled = true, ssh.enabled = true, dcgm.enabled = true})");
    const Environment environment = launched(R"(image = "a"
        mounts = "/mine:/data"
        devices = ["/dev/null", "/dev/fuse"]
        env = {A = "", OCI_ANNOTATION_com__hooks__ssh__enabled = "false"}
        annotations.cxi.enabled = false)",
                                             {}, {{"PATH", "/img"}});
    CHECK(mounts_of(environment) == List{"/scratch/ann:/scratch/ann", "/mine:/data"});
    CHECK(environment.devices.size() == 2);
    CHECK(environment.env.at("A").value.empty());
    CHECK(environment.env.at("B").value == "site");
    CHECK(environment.env.at("PATH").value == "/img:/site");
    CHECK(values_of(environment.annotations) == Variables{{"cxi.enabled", "false"},
                                                          {"com.hooks.ssh.enabled", "false"},
                                                          {"com.hooks.dcgm.enabled", "true"}});
    CHECK(launched("").env.empty());
}

TEST_CASE_METHOD(Fixture, "What the site locks cannot be changed by any spelling") {
    configure(R"([defaults]
        mounts = "/etc:/opt/site:ro"
        env.FI_A = "1"
        annotations.com.hooks.cxi.enabled = true
        [policy]
        locked_env = "FI_*"
        locked_annotations = ["com.hooks.cxi.enabled", "ssh.*"]
        locked_mounts = "/opt/site/")");
    const auto verdict = [&](const std::string& text) {
        return failure([&] {
            check(launched("image = 'a'\n" + text, {{"SLURM_X", "site"}}), site, Place::node);
        });
    };
    for (const char* text :
         {"env.FI_A = 2", "env.FI_A = ''", "env.FI_B = 1", "env.FI_A = '${IMAGES:-1}'",
          "annotations.cxi.enabled = false", "annotations.slingshot.enabled = false",
          "annotations.com.hooks.ssh.port = 1", "env.OCI_ANNOTATION_cxi__enabled = false",
          "mounts = '/etc:/opt/site'", "mounts = 'umount:/opt/x/../site/lib'",
          "mounts = 'tmpfs:/opt/$SLURM_X'"}) {
        CHECK_THAT(verdict(text), Contains("e.toml:2: this site does not let"));
    }
    CHECK(verdict("env.FI_A = 1\nannotations.cxi.enabled = true\nmounts = '/etc:/opt/sites'")
              .empty());
    CHECK(mounts_of(launched("image = 'a'\nmounts = '/etc:/opt'")).back() == "/etc:/opt/site:ro");
    CHECK(inspect(read("image = 'a'\nenv.FI_A = 2"), site, Place::submission).errors.size() == 1);
}

TEST_CASE_METHOD(Fixture, "The registry is read from every spelling") {
    configure(R"([policy]
        allowed_registries = ["reg.example", "*.site.example", "hub.example/team",
                              "docker.io/library", "localhost:5000"]
        allow_image_files = false)");
    const auto verdict = [&](const std::string& image) {
        return failure([&] { launched("image = '" + image + "'", {{"SLURM_X", "bad.example"}}); });
    };
    const std::string digest = "@sha256:" + std::string(64, 'a');
    for (const std::string& image :
         List{"reg.example/a:1", "reg.example#a/b", "docker://me@reg.example#a", "Reg.Example/a",
              "me@mail.example@reg.example/a" + digest, "a.site.example/x", "hub.example/team/a",
              "ubuntu:24.04", "me@ubuntu" + digest, "index.docker.io/ubuntu", "localhost:5000/a"}) {
        CHECK(verdict(image).empty());
    }
    CHECK(submitted_image(read("image = 'me@ubuntu:1'"), site) == "me@docker.io/ubuntu:1");
    for (const char* image :
         {"bad.example/a", "reg.example@bad.example#a", "reg.example.bad.example/a",
          "bad.example#reg.example/a", "bad.example/a.site.example/x", "hub.example/teams/a",
          "hub.example/team/../other", "team/app", "localhost:5001/a", "$SLURM_X/a", "/a.sqsh",
          "a.sif", "oci:/dir", "containers-storage:reg.example/a", "dockerd://ubuntu"}) {
        INFO(image);
        CHECK_THAT(verdict(image), Contains("this site does not allow"));
    }
}

TEST_CASE_METHOD(Fixture, "A name that only starts like a digest is held to the registries") {
    configure("[policy]\nallowed_registries = ['reg.example']");
    for (const std::string image : {"sha256:tag", "sha256:5000/a"}) {
        CHECK_THAT(failure([&] { launched("image = '" + image + "'", {}); }),
                   Contains("this site does not allow"));
    }
    CHECK(failure([&] { launched("image = 'sha256:" + std::string(64, 'a') + "'", {}); }).empty());
}

TEST_CASE_METHOD(Fixture, "Mount sources are compared after resolving links") {
    write("open/x", "");
    write("opened/x", "");
    std::filesystem::create_directory_symlink(here + "/opened", here + "/open/out");
    std::filesystem::create_directory_symlink(here + "/open", here + "/in");
    context.variables["SCRATCH"] = here + "/open";
    configure("defaults.mounts = ['/etc:/e:ro', '$SCRATCH:/s']\npolicy.allowed_mount_sources = '" +
              here + "/open'");
    const auto verdict = [&](const std::string& mount) {
        return failure(
            [&] { check(launched("image = 'a'\nmounts = '" + mount + "'"), site, Place::node); });
    };
    for (const char* mount : {"./open/x", "./in/x", "tmpfs:/t"}) {
        CHECK(verdict(mount).empty());
    }
    for (const char* mount : {"./opened", "./open/out/x", "./open/../opened", "/etc:/e"}) {
        CHECK_THAT(verdict(mount), Contains("does not allow mounting"));
    }
    context.variables["SCRATCH"] = "/usr";
    CHECK_THAT(verdict("tmpfs:/t"), Contains("does not allow mounting \"/usr\""));
}

}  // namespace brolga::edf

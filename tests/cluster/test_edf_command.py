"""brolga render, validate, list and schema, which start no container."""

import json
import tomllib

import jsonschema
import pytest

from .sandbox.layout import PROJECT


def brolga(cluster, *words, **how):
    return cluster.run(["brolga", *words], **how)


def test_render_json_has_its_documented_shape(cluster):
    cluster.edf(name="base.toml", image="localhost:5000/absent", mounts=["/no/such:/in:ro+nosuid"])
    cluster.edf(base_environment="./base.toml", devices=["a.com/gpu=0"],
                env={"OUT": "${SCRATCH}/${SLURM_JOB_ID}", "GONE": ""}, annotations={"a": {"b": 1}})
    cluster.site("[defaults]\nmounts = '/etc'")
    requests = cluster.registry_requests()
    expected = {
        "image": "localhost:5000/absent", "workdir": None, "entrypoint": False, "writable": True,
        "mounts": [{"source": "/etc", "target": "/etc", "flags": []},
                   {"source": "/no/such", "target": "/in", "flags": ["ro", "nosuid"]}],
        "devices": ["a.com/gpu=0"],
        "env": {"GONE": "", "OUT": "/scratch/bob/${SLURM_JOB_ID}"},
        "annotations": {"a.b": "1"},
        "unasked_mounts": [{"source": path, "target": path}
                           for path in ("/scratch/bob", str(cluster.dir))]}
    for option in (["--json"], ["-o", "json"]):
        shown = brolga(cluster, "render", *option, "env.toml")
        assert (json.loads(shown.stdout), shown.stderr) == (expected, "")
    origins = json.loads(brolga(cluster, "render", "--json", "--explain", "env.toml").stdout)
    assert origins["origins"]["mounts"] == ["/etc/brolga/brolga.d/test.toml:2", "./base.toml:2"]
    assert origins["origins"]["writable"] == "default"
    assert cluster.registry_requests() == requests


def test_render_explains_each_value(cluster):
    cluster.edf(image="app", env={"LIBS": "${LIBS}:/x", "TEXT": 'a "b"\n'})
    text = brolga(cluster, "render", "--explain", "env.toml", env={"LIBS": "/host"}).stdout
    assert tomllib.loads(text)["env"] == {"LIBS": "/host:/x", "TEXT": 'a "b"\n'}
    assert "# env.toml:1\n" in text
    assert "# env.toml:2; the image's LIBS is used if it has one\n" in text


def test_a_placeholder_is_rendered_but_not_valid(cluster):
    cluster.edf(image="/images/{{username}}/app.sqsh")
    shown = brolga(cluster, "render", "--json", "env.toml")
    assert json.loads(shown.stdout)["image"] == "/images/{{username}}/app.sqsh"
    refused = brolga(cluster, "validate", "env.toml", check=False)
    assert refused.returncode == 1
    assert 'placeholder "{{username}}"' in refused.stderr


def test_validate_reports_on_every_file(cluster):
    cluster.edf(name="good.toml", image=cluster.image("busybox"), mounts=["/etc"])
    cluster.edf(name="bad.toml", mounts=["/no/such"], devices=["/dev/none"])
    names = ["bad.toml", "absent.toml", "good.toml"]
    text = brolga(cluster, "validate", *names, check=False)
    assert text.returncode == 1
    assert text.stdout == "bad.toml: not valid\nabsent.toml: not valid\ngood.toml: valid\n"
    report = json.loads(brolga(cluster, "validate", "-o", "json", *names, check=False).stdout)
    assert [(each["edf"], each["valid"], len(each["errors"])) for each in report] == [
        ("bad.toml", False, 2), ("absent.toml", False, 1), ("good.toml", True, 0)]
    assert brolga(cluster, "validate", check=False).returncode == 2


def test_validate_checks_the_image_without_pulling_it(cluster):
    store = cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")

    def validate(image, **env):
        return brolga(cluster, "validate", cluster.edf(image=image, env=env), check=False)

    image = cluster.image("busybox")
    requests = len(cluster.registry_requests())
    unsure = validate(image, A="${ONLY_IN_IMAGES}")
    assert (unsure.returncode, "warning" in unsure.stderr) == (0, True)
    assert not [each for each in cluster.registry_requests()[requests:] if "/blobs/" in each]
    assert not list(store.iterdir())

    assert validate("localhost:5000/absent").returncode == 1
    assert validate(cluster.write("text.sqsh", "not an image")).returncode == 1
    unreachable = validate("localhost:1/app")
    assert (unreachable.returncode, "warning" in unreachable.stderr) == (0, True)

    brolga(cluster, "pull", image)
    assert "ONLY_IN_IMAGES is not defined" in validate(image, A="${ONLY_IN_IMAGES}").stderr
    assert validate(image, A="${ONLY_IN_IMAGES}").returncode == 1


def test_validate_checks_paths_in_a_file_with_other_errors(cluster):
    edf = cluster.edf('writabel = true\nmounts = ["/users/<user>"]\n')
    report = cluster.run(["brolga", "validate", edf], check=False).stderr
    assert 'did you mean "writable"' in report and 'placeholder "<user>"' in report


def test_validate_tries_out_a_site_configuration(cluster):
    edf = cluster.edf(image=cluster.image("busybox"))
    cluster.write("new/brolga.toml", 'defaults.mounts = ["/no/such", "/no/more:/more:nofail"]\n')
    report = cluster.run(["brolga", "validate", edf], env={"BROLGA_CONFIG_DIR": "new"}).stderr
    assert 'warning: new/brolga.toml:1: the mount source "/no/such"' in report
    assert report.count("warning:") == 1
    report = cluster.run(["brolga", "validate", edf], env={"BROLGA_CONFIG_DIR": "nwe"}).stderr
    assert '"nwe", which does not exist' in report


def test_validate_looks_for_cdi_devices(cluster):
    edf = cluster.edf(image=cluster.image("busybox"), devices=["example.org/card=0"])
    assert "example.org/card" in brolga(cluster, "validate", edf).stderr
    cluster.replace_file("/etc/cdi/card.json", '{"kind": "example.org/card"}')
    assert brolga(cluster, "validate", edf).stderr == ""


def test_validate_knows_the_sites_own_features(cluster):
    edf = cluster.edf(image=cluster.image("busybox"), annotations={"com.hooks.bxi3.enabled": True})
    assert "no hook on login knows" in brolga(cluster, "validate", edf).stderr
    cluster.replace_file("/etc/brolga/features.d/bxi3.toml", 'summary = "A fabric"')
    assert brolga(cluster, "validate", edf).stderr == ""


def test_list(cluster):
    cluster.edf(name="mine/torch.toml", image="mine")
    cluster.edf(name="mine/broken.toml", imgae="x")
    cluster.edf(name="site/torch.toml", image="hidden")
    cluster.edf(name="site/tuning.toml", env={"A": "b"})
    cluster.site(f"edf_dirs = ['{cluster.dir}/site']")
    cluster.env["EDF_PATH"] = cluster.dir / "mine"
    found = json.loads(brolga(cluster, "list", "--json").stdout)
    assert [(each["name"], each["image"], bool(each["error"])) for each in found] == [
        ("broken", None, True), ("torch", "mine", False), ("tuning", None, False)]
    rows = brolga(cluster, "list").stdout.splitlines()
    assert rows[2].split() == ["torch", "mine", f"{cluster.dir}/mine/torch.toml"]


@pytest.mark.parametrize("env, coloured", [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(cluster, env, coloured):
    terminal = cluster.terminal(["brolga", "validate", cluster.edf(imgae="x")], env=env)
    assert terminal.wait() == 1
    assert ("\x1b[" in terminal.output) == coloured


def test_the_schema_agrees_with_the_parser(cluster):
    schema = json.loads(brolga(cluster, "schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    features = {file.stem for file in PROJECT.glob("hooks/features/*.toml")}
    assert features <= set(schema["definitions"]["features"]["properties"])
    cluster.edf(name="base.toml")
    words = {"base_environment": "./base.toml", "entrypoint": "true", "writable": "False",
             "pod": str(PROJECT / "examples/redis-pod.yaml")}
    hint = brolga(cluster, "render", cluster.edf(xyzzy=1), check=False).stderr
    keys = hint.split("the keys are ")[1].strip().split(", ")
    assert sorted(keys) == sorted(schema["properties"])

    files = [cluster.edf(name="unknown.toml", xyzzy=1), cluster.edf(name="two.toml", writable=2),
             *PROJECT.glob("examples/*.toml")]
    for key in keys:
        word = words.get(key, "/dev/null")
        for index, value in enumerate([word, [word], [[word]], {"a": word}, {"a": 8}, {"a": True},
                                       {"a": [word]}, {"a": {"b": word}}, {"a=b": word}]):
            files.append(cluster.edf(name=f"{key}-{index}.toml", **{key: value}))
    verdicts = {file.name: (validator.is_valid(tomllib.loads(file.read_text())),
                            brolga(cluster, "render", file, check=False).returncode == 0)
                for file in files}
    assert {name: pair for name, pair in verdicts.items() if pair[0] != pair[1]} == {}
    assert set(verdicts.values()) == {(True, True), (False, False)}

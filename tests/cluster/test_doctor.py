"""`brolga doctor` passes a sound node, and finds each thing that is broken on purpose."""

import json
import os
import shutil
import stat

import pytest

from .sandbox.layout import BUILD, PLUGIN, PLUGSTACK, USERS

CHECKS = ["kernel", "user namespaces", "installation", "plugstack.conf", "plugin", "configuration",
          "FUSE", "writable layer", "Podman", "stores", "broadcast", "hooks", "container", "CDI"]


def doctor(cluster, *options, wrapper=(), node="node1", **how):
    done = cluster.run([*wrapper, "brolga", "doctor", "--json", *options], node=node, check=False,
                       **how)
    assert done.stdout, done.stderr
    findings = json.loads(done.stdout)
    assert done.returncode == int(any(each["status"] == "error" for each in findings))
    assert all(each["fix"] for each in findings if each["status"] in ("warning", "error"))
    return findings


def expect(findings, check, status, message="", fix="", node="node1"):
    assert any((each["node"], each["check"], each["status"]) == (node, check, status)
               and message in each["message"] and fix in each["fix"]
               for each in findings), json.dumps(findings, indent=1)


def passed(findings, node="node1"):
    return [each["check"] for each in findings if (each["node"], each["status"]) == (node, "ok")]


def test_a_sound_node_passes_without_a_registry_and_is_left_clean(cluster, user):
    before = cluster.registry_requests()
    assert passed(doctor(cluster, user=user)) == CHECKS
    assert cluster.registry_requests() == before
    cluster.assert_clean()


def test_root_checks_as_a_user(cluster):
    expect(doctor(cluster, user="root"), "container", "ok", "as user 65534")
    closed = cluster.dir / "fuse"
    os.mknod(closed, stat.S_IFCHR | 0o600, os.stat("/dev/fuse").st_rdev)
    cluster.cover("/dev/fuse", closed, "node1")
    findings = doctor(cluster, "--user=bob", user="root")
    expect(findings, "FUSE", "error", "Permission denied", "chmod 666 /dev/fuse")
    expect(findings, "container", "skipped")


def test_an_old_kernel(cluster):
    findings = doctor(cluster, wrapper=["setarch", "--uname-2.6"])
    expect(findings, "kernel", "warning", "Linux 2.6", "5.14")


def test_user_namespaces_turned_off(cluster):
    # The limit is set in a user namespace of the test's own, so the host keeps its value.
    limited = ["unshare", "--map-current-user", "--keep-caps", "sh", "-c",
               'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh"]
    expect(doctor(cluster, wrapper=limited), "user namespaces", "error", "cannot make",
           "sysctl user.max_user_namespaces=")


def test_a_broken_installation(cluster):
    cluster.cover(BUILD / "libexec/brolga/brolga-guest", cluster.write("empty", ""), "node1")
    expect(doctor(cluster), "installation", "error", "brolga-guest", "install Brolga again")


@pytest.mark.parametrize("site, check, status, message, fix", [
    ('[podman]\npaht = "x"', "configuration", "error", "test.toml:2", "path"),
    ('[podman]\npath = "/opt/podman"', "Podman", "error", "/opt/podman", "podman.path"),
    ('[podman]\npath = "/bin/false"', "Podman", "error", "does not run", "install"),
    ('[podman]\nrun_options = ["--nonsense"]', "container", "error", "--nonsense", "[podman]"),
    ('[runtime]\nsquashfuse = "absent"', "FUSE", "error", "absent", "squashfuse"),
    ('[runtime]\nsquashfuse = "squashfuse_ll"', "FUSE", "warning", "more slowly", "squashfuse"),
    ('[runtime]\nwritable_dir = "/usr"', "writable layer", "error", "/usr", "writable_dir"),
    ('[podman]\nruntime = "runc"', "Podman", "warning", "more slowly", "crun"),
    ('[images]\nuser_stores = ["/tmp/store"]', "stores", "warning", "memory", "user_stores"),
    ('[images]\nsite_stores = ["/absent"]', "stores", "warning", "/absent", "site_stores"),
    ('[images]\nuser_stores = ["/usr/store"]', "stores", "warning", "cannot import", "user_stores"),
    ('[policy]\nallow_image_files = false', "container", "warning", "not tried", "--image"),
])
def test_faults_in_the_sites_configuration(cluster, site, check, status, message, fix):
    cluster.site(site)
    expect(doctor(cluster), check, status, message, fix)


def test_a_site_without_image_files_can_name_an_image(cluster):
    cluster.site("[policy]\nallow_image_files = false")
    expect(doctor(cluster, "--image", cluster.image("static")), "container", "ok")


def test_a_store_that_anyone_can_write_to(cluster):
    store = cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
    cluster.run(["brolga", "pull", cluster.image("static")])
    store.chmod(0o777)
    expect(doctor(cluster), "stores", "error", "not trusted", "only you")


def test_what_stops_the_broadcast(cluster):
    store = cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
    mark = cluster.write(store / f"cache-{USERS['bob'].uid}/no-broadcast", "")
    shutil.chown(mark, "bob")
    expect(doctor(cluster), "broadcast", "warning", "has failed", "sbcast")
    cluster.cover("/usr/bin/sbcast", cluster.write("empty", ""), "node1")
    expect(doctor(cluster), "broadcast", "warning", "not installed")


def test_broken_hooks_and_features(cluster):
    cluster.write("hooks/cut.json", '{"version": ')
    cluster.write("hooks/lost.json", json.dumps({
        "version": "1.0.0", "hook": {"path": "/opt/lost"}, "when": {"always": True},
        "stages": ["prestart"]}))
    cluster.site(f'[podman]\nhooks_dirs = ["{cluster.dir}/hooks"]')
    cluster.replace_file("/etc/brolga/features.d/fabric.toml", 'libraris = ["libx.so"]\n')
    findings = doctor(cluster)
    for message in ("cut.json", "/opt/lost", "fabric.toml:1"):
        expect(findings, "hooks", "error", message)


CDI = """\
cdiVersion: "{version}"
kind: example.org/card
devices:
  - name: "0"  # the first
    containerEdits:
      mounts:
        - hostPath: {library}
          containerPath: /driver
          options: [bind, ro]
"""


@pytest.mark.parametrize("version, library, mode, status, message", [
    ("0.5.0", "/etc/hosts", 0o644, "ok", "started with each of example.org/card=0"),
    ("0.5.0", "/usr/lib/libcard.so.550", 0o644, "error", "libcard.so.550"),
    ("99.0.0", "/etc/hosts", 0o644, "error", "did not start"),
    ("0.5.0", "/etc/hosts", 0o600, "error", "Permission denied"),
])
def test_cdi_files(cluster, version, library, mode, status, message):
    cluster.replace_file("/etc/cdi/card.yaml", CDI.format(version=version, library=library), mode)
    expect(doctor(cluster), "CDI", status, message)


def test_a_stale_cdi_file_in_json(cluster):
    cluster.replace_file("/etc/cdi/card.json", json.dumps({
        "cdiVersion": "0.5.0", "kind": "example.org/card", "devices": [{"name": "0"}],
        "containerEdits": {"mounts": [{"hostPath": "/gone", "containerPath": "/driver"}]}}))
    expect(doctor(cluster), "CDI", "error", "/gone", "generate it again")


@pytest.mark.parametrize("text, status, message, fix", [
    (f"# required {PLUGIN}", "error", "does not load", f"required {PLUGIN}"),
    (f"optional {PLUGIN}", "warning", "plugstack.conf:1", "required"),
    ("required /opt/spank_brolga.so", "error", "No such file", str(PLUGIN)),
    (f"required {PLUGIN} gaurd=off", "error", "gaurd=off", "guard=on|off"),
    (f"required {PLUGIN}\nrequired {PLUGIN}", "error", "again", "remove"),
    (f"required {PLUGIN} pyxis_options=on\noptional spank_pyxis.so", "warning", "Pyxis", "remove"),
    ("include plugstack.conf", "error", "includes itself", "remove"),
    (f"required {PLUGIN}\noptional /gone.so", "warning", ':2: there is no "/gone.so"', "remove"),
], ids=["absent", "optional", "path", "argument", "twice", "pyxis", "cycle", "stale"])
def test_faults_in_plugstack_conf(cluster, text, status, message, fix):
    cluster.replace_file(PLUGSTACK, text + "\n")
    expect(doctor(cluster), "plugstack.conf", status, message, fix)


def test_a_missing_store_is_not_also_called_ok(cluster):
    cluster.site('images.site_stores = ["/shared/absent"]')
    assert [each["status"] for each in doctor(cluster) if "/shared/absent" in each["message"]] == [
        "warning"]


def test_includes_and_the_plugins_own_site_directory_are_followed(cluster):
    cluster.write("site/brolga.toml", "nonsense = 1\n")
    cluster.write("conf.d/brolga.conf", f"required\t{PLUGIN} config={cluster.dir}/site\n")
    cluster.replace_file(PLUGSTACK, f"include {cluster.dir}/conf.d/*.conf\n")
    findings = doctor(cluster)
    expect(findings, "plugstack.conf", "ok", "brolga.conf:1")
    expect(findings, "configuration", "error", "site/brolga.toml:1")


def test_a_plugin_built_for_another_slurm(cluster):
    cluster.write("slurm21.c", 'const char plugin_name[] = "brolga", plugin_type[] = "spank";\n'
                  "const unsigned plugin_version = 0x150808, spank_plugin_version = 1;\n")
    cluster.run(["gcc", "-shared", "-fPIC", "slurm21.c", "-o", "spank_brolga.so"])
    cluster.replace_file(PLUGSTACK, f"required {cluster.dir}/spank_brolga.so\n")
    findings = doctor(cluster)
    expect(findings, "plugin", "error", "21.08.8", "build Brolga with the headers of slurm")
    expect(findings, "plugstack.conf", "warning", "others than root can change")


def test_a_sound_partition_runs_a_step_on_each_node(cluster):
    cluster.replace_file(PLUGSTACK, f"required {PLUGIN} option=box\n")
    findings = doctor(cluster, "--partition=debug", node="login")
    for node in ("node1", "node2"):
        assert passed(findings, node) == [*CHECKS, "step"]
    cluster.assert_clean()


def test_a_node_without_the_plugin_is_found(cluster):
    cluster.plugstack("", node="node2")
    done = cluster.run(["brolga", "doctor", "--partition", "debug"], check=False)
    assert done.returncode == 1
    assert f'node2: "{PLUGSTACK}" does not load Brolga\'s plugin' in done.stdout
    assert f"fix: add the line: required {PLUGIN}" in done.stdout
    assert done.stdout.endswith("1 of 2 nodes are ready.\n")


def test_nodes_that_cannot_be_checked_are_named(cluster):
    cluster.cover(BUILD / "bin", cluster.mkdir("empty"), "node1")
    cluster.run(["scontrol", "update", "NodeName=node2", "State=DRAIN", "Reason=x"], user="root")
    findings = doctor(cluster, "--partition=debug", node="login")
    cluster.reset()
    expect(findings, "node", "error", "did not run", "same path on every node")
    expect(findings, "node", "warning", "drained", node="node2")


@pytest.mark.parametrize("option, status, message", [
    ("--partition=absent", 1, "does not exist"),
    ("--user=alice", 2, "only root"),
    ("--step", 2, "needs a job"),
])
def test_wrong_usage(cluster, option, status, message):
    done = cluster.run(["brolga", "doctor", option], check=False)
    assert done.returncode == status and message in done.stderr

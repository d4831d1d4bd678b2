"""A site's own OCI hooks and CDI files, which get what plain rootless Podman gives them."""

import json
import shutil

import pytest

from .stand_ins import Site, library

ROOT = """root=$(python3 -c 'import json, sys
print(json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))["root"]["path"])')
"""


@pytest.fixture(params=["crun", "runc"])
def site(request, cluster):
    if not shutil.which(request.param):
        pytest.skip(f"this sandbox has no {request.param}")
    cluster.site(f'podman.runtime = "/usr/bin/{request.param}"', "runtime.toml")
    cluster.site(f'podman.hooks_dirs = ["{cluster.dir}/hooks.d"]')
    return Site(cluster)


def script(site, text):
    path = site.cluster.write("hook", f"#!/bin/sh -e\nPATH=/usr/bin\n{text}\n", 0o755)
    return {"path": str(path), "args": ["hook", "first argument"]}


def add_hook(site, stage, text):
    site.cluster.write("hooks.d/theirs.json", json.dumps({
        "version": "1.0.0", "stages": [stage], "hook": script(site, text),
        "when": {"annotations": {r"^com\.hooks\.theirs\.enabled$": "true"}}}))


def add_card(site, **edits):
    site.cluster.replace_file("/etc/cdi/example.json", json.dumps({
        "cdiVersion": "0.5.0", "kind": "example.org/card",
        "devices": [{"name": "all", "containerEdits": edits}]}))
    return ["example.org/card=all"]


def test_a_sites_own_hook_and_cdi_file_work_beside_ours(site):
    library(site.lib / "libfoo.so.1", "host")
    site.feature("foo", search=[site.lib], libraries=["libfoo.so.1"])
    marks = site.cluster.mkdir("marks")
    add_hook(site, "createRuntime", f"touch {marks}/ran")
    card = add_card(site, env=["CARD=yes"])
    edf = site.edf(site.image(), "foo", "com.hooks.theirs", devices=card)
    assert site.srun(edf, "sh", "-c", "probe libfoo.so.1; echo $CARD").stdout == "host\nyes\n"
    assert (marks / "ran").exists()


def test_a_hook_can_mount_and_change_dev_while_tasks_stay_the_user(site):
    site.devices("/dev/card/0")
    hook = script(site, ROOT + """mkdir $root/given; mount -t tmpfs given $root/given
echo mounted > $root/given/file; chmod 755 $root/dev/card
ln -s card/0 $root/dev/card0; ln -s 0 $root/dev/card/first""")
    text = site.cluster.write("text", "bound\n")
    devices = add_card(site, deviceNodes=[{"path": "/dev/card/0"}],
                       hooks=[{"hookName": "createContainer", **hook}],
                       mounts=[{"hostPath": str(text), "containerPath": "/dev/card/text",
                                "options": ["bind"]}])
    group_only = site.cluster.write("group-only", "in the group\n", 0o640)
    shutil.chown(group_only, "root", "physics")
    edf = site.edf(site.image("busybox"), devices=devices, mounts=[f"{group_only}:/group-only"])
    step = site.srun(edf, "sh", "-ec", "id -un; cat /given/file /dev/card0 /dev/card/first "
                     "/dev/card/text /group-only; head -c2 /dev/urandom | wc -c; "
                     "exec 3<> /dev/ptmx; test -b /dev/.host/loop0; echo shared > /dev/shm/mark")
    assert step.stdout.splitlines() == ["bob", "mounted", "bound", "in the group", "2"]
    site.cluster.run(["rm", "/dev/shm/mark"], node="node1")
    site.cluster.assert_clean()


@pytest.mark.parametrize("stage", ["precreate", "prestart", "createRuntime", "createContainer"])
def test_the_user_reads_a_failing_hooks_own_words(site, stage):
    add_hook(site, stage, 'echo "no licence for $1" >&2; exit 3')
    assert "no licence for first argument" in site.failure(
        site.edf(site.image("busybox"), "com.hooks.theirs"))
    site.run(site.edf(site.image("busybox")), "true")


def test_a_precreate_hook_edits_the_container(site):
    add_hook(site, "precreate", "echo chatter >&2; sed s/WHO=user/WHO=hook/")
    step = site.run(site.edf(site.image("busybox"), "com.hooks.theirs", env={"WHO": "user"}),
                    "sh", "-c", "echo $WHO")
    assert (step.stdout, step.stderr) == ("hook\n", "")


@pytest.mark.parametrize("stage", ["poststart", "poststop"])
def test_a_cdi_files_late_hook_runs_to_its_end(site, stage):
    marks = site.cluster.mkdir("marks")
    hook = {"hookName": stage, **script(site, f"sleep 0.3; touch {marks}/stopped")}
    site.run(site.edf(site.image("busybox"), devices=add_card(site, hooks=[hook])), "true")
    assert (marks / "stopped").exists()

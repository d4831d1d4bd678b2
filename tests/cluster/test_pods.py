"""Kubernetes manifests as the environment of a job."""

import json
import re
import socket

import pytest

from tests.support import oci

from .pmix import needs_pmix
from .pods import manifest, probe, script
from .sandbox.layout import PROJECT
from .sandbox.linux import wait_until
from .steps import SHOW_REQUEST, appears, finish, lines, only_job, reporting_nodes

IDLE = "exec sleep 1000"


def srun(cluster, pod, command, *options, **how):
    return cluster.run(["srun", f"--environment={pod}", *options, "sh", "-c", command], **how)


def refusal(cluster, pod, *options, **how):
    step = srun(cluster, pod, "echo ran", *options, check=False, **how)
    assert step.returncode != 0 and step.stdout == ""
    return step.stderr


def line_of(file, text):
    return next(number for number, line in enumerate(file.read_text().splitlines(), 1)
                if text in line)


@needs_pmix
def test_the_example_mpi_ranks_report_to_redis(cluster):
    cluster.image("mpi")
    cluster.image("redis")
    cluster.env["SCRATCH"] = cluster.mkdir("scratch")
    cluster.env["EDF_IMAGESTORE"] = "/scratch/bob/.edf_imagestore"
    step = srun(cluster, PROJECT / "examples/redis-pod.yaml", "./allreduce | report",
                "-N2", "-n4", "--ntasks-per-node=2", "--mpi=pmix")
    assert sorted(re.findall(r"on (node\d): sum 10 \(report (\d)", step.stdout)) == [
        (node, number) for node in ("node1", "node2") for number in "12"]
    # Redis saves only if it is asked to stop, and is given the time.
    saved = sorted((cluster.dir / "scratch/reports").iterdir())
    job = saved[0].name.split("-")[0]
    assert [file.name for file in saved] == [f"{job}-node1.rdb", f"{job}-node2.rdb"]
    assert all(b"reports" in file.read_bytes() for file in saved)
    logs = cluster.run(["brolga", "logs", job]).stdout
    assert re.findall("==> (.*) <==", logs) == ["redis on node1, step 0", "redis on node2, step 0"]
    assert logs.count("DB saved on disk") == 2
    cluster.assert_clean()


@pytest.mark.vm("all")
def test_the_order_of_start_and_stop(cluster, user):
    def daemon(name, **fields):
        return script(name, f"trap 'sleep 0.2; echo {name} stops >>$ORDER; exit' TERM; sleep 0.3; "
                      f"echo {name} >>$ORDER; touch /shared/{name}; sleep 1000 & wait", **fields)

    order = {"env": [{"name": "ORDER", "value": f"{cluster.dir}/$(SLURMD_NODENAME)"}]}
    pod = manifest(
        cluster, daemon("sidecar", readinessProbe=probe("test -e /shared/sidecar"), **order),
        init=[script("first", "sleep 0.3; echo first >>$ORDER", **order),
              daemon("native", restartPolicy="Always",
                     startupProbe=probe("test -e /shared/native"), **order),
              script("second", "echo second >>$ORDER", **order)], main=order)
    srun(cluster, pod, "echo task >>$ORDER", "-N2", "-n4", "--ntasks-per-node=2", user=user)
    for node in ("node1", "node2"):
        assert (cluster.dir / node).read_text().splitlines() == [
            "first", "native", "second", "sidecar", "task", "task", "sidecar stops", "native stops"]
    cluster.assert_clean()


def test_network_probes_hold_the_tasks_back(cluster):
    # The sandbox's nodes share their ports.
    web = script("web", "httpd -p 127.0.0.1:$(PORT) -h /shared; sleep 0.5; touch /shared/ok; "
                 + IDLE, env=[{"name": "PORT", "value": "1808$(SLURM_NODEID)"}],
                 readinessProbe={"httpGet": {"path": "/ok", "port": "$(PORT)"}})
    pod = manifest(cluster, web)
    assert srun(cluster, pod, "ls /shared", "-N2").stdout == "ok\nok\n"
    late = script("late", "sleep 0.5; touch /shared/late; exec httpd -f -p 127.0.0.1:18090",
                  ports=[{"name": "http", "containerPort": 18090}],
                  readinessProbe={"tcpSocket": {"port": "http"}})
    assert srun(cluster, manifest(cluster, late), "ls /shared").stdout == "late\n"
    cluster.assert_clean()


@pytest.mark.parametrize("layers", ["", "/var/tmp"], ids=["memory", "disk"])
def test_volumes_and_variables(cluster, layers):
    cluster.site(f"[runtime]\nwritable_dir = '{layers}'")
    settings = {"kind": "ConfigMap", "metadata": {"name": "settings"},
                "data": {"LEVEL": "a $(B) ${C}", "os": "replaced\n"}, "binaryData": {"B": "YWJj"}}
    main = {"envFrom": [{"configMapRef": {"name": "settings"}, "prefix": "MAP_"}],
            "env": [{"name": "EMPTY", "value": ""}, {"name": "TWICE", "value": "$(MAP_B)$(MAP_B)"},
                    {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "workingDir": "/new/place",
            "volumeMounts": [
                {"name": "settings", "mountPath": "/settings"},
                {"name": "settings", "mountPath": "/etc/os-release", "subPath": "os"},
                {"name": "shared", "mountPath": "/made", "subPath": "made", "readOnly": True},
                {"name": "shared", "mountPath": "/out", "subPath": "link"},
                {"name": "memory", "mountPath": "/dev/shm"},
                {"name": "results", "mountPath": "/results", "subPath": "run"}]}
    pod = manifest(
        cluster, main=main, others=[settings],
        init=[script("make", "echo by init >/shared/made; ln -s / /shared/link")],
        volumes=[{"name": "settings", "configMap": {"name": "settings"}},
                 {"name": "memory", "emptyDir": {"medium": "Memory"}},
                 {"name": "results", "hostPath": {"path": "./new", "type": "DirectoryOrCreate"}}])
    step = srun(cluster, pod, 'echo "$MAP_LEVEL|${EMPTY-unset}|$TWICE|$NODE|$PWD"; '
                "cat /settings/os /etc/os-release /made; echo $(ls /out); "
                "touch /results/file /dev/shm/file; "
                "for f in /made /settings/os; do touch $f 2>/dev/null || echo fixed; done",
                "-wnode2")
    assert step.stdout.splitlines() == ["a $(B) ${C}||abcabc|node2|/new/place", "replaced",
                                        "replaced", "by init", "link made", "fixed", "fixed"]
    assert (cluster.dir / "new/run/file").exists()
    cluster.assert_clean()


def test_commands_devices_and_hooks_for_each_container(cluster):
    cluster.replace_file("/etc/cdi/card.json", json.dumps({
        "cdiVersion": "0.5.0", "kind": "example.org/card",
        "devices": [{"name": name, "containerEdits": {"env": [f"CARD={name}"]}}
                    for name in ("one", "two")]}))
    cluster.replace_file("/etc/brolga/features.d/fabric.toml", 'env = {FABRIC = "on"}')
    say = oci.program('#!/bin/sh\necho "$1 $CARD $FABRIC $(id -u)" >>/shared/f')
    image = cluster.push(cluster.load_image("busybox").extend(
        oci.layer({"bin/say": say}), Entrypoint=["say"], Cmd=["default"]))
    pod = manifest(
        cluster,
        annotations={"fabric.enabled/given": "true", "cdi.k8s.io/c": "example.org/card=two"},
        init=[{"name": "plain", "image": image},
              {"name": "given", "image": image, "args": ["given"],
               "securityContext": {"runAsUser": 0},
               "resources": {"limits": {"example.org/card=one": 1}}}])
    uid = cluster.run(["id", "-u"]).stdout.strip()
    assert srun(cluster, pod, 'cat /shared/f; echo "main $CARD $FABRIC"').stdout.splitlines() == [
        f"default   {uid}", "given one on 0", "main two "]


@pytest.mark.parametrize("members, expected", [
    ({"init": [script("fetch", "echo no such data >&2; exit 3")]},
     'the init container "fetch" failed with status 3; its output ends:\nno such data'),
    ({"sidecar": script("db", "echo bad option; exit 2", readinessProbe=probe("false"))},
     'the sidecar "db" ended with status 2 before the tasks could start; its output ends:\nbad'),
    ({"sidecar": script("db", f"echo loading; {IDLE}", startupProbe=probe(
        "echo not yet; false", periodSeconds=1, failureThreshold=1))},
     'within 1 s: its command ended with status 1 and said "not yet"; its output ends:\nloading'),
    ({"sidecar": {"name": "db", "command": ["redis --fast"]}},
     'the sidecar "db" cannot start: there is no "redis --fast" on the container\'s PATH'),
], ids=["init", "sidecar", "probe", "command"])
def test_a_failure_before_the_tasks_fails_the_step(cluster, members, expected):
    pod = manifest(cluster, script("other", IDLE), *filter(None, [members.get("sidecar")]),
                   init=members.get("init", []))
    said = refusal(cluster, pod, "-N2", "-n4")
    assert expected in said and re.search(r"pod.yaml:\d+: the ", said)
    assert reporting_nodes(said) == ["node1", "node2"]
    cluster.assert_clean()


def test_a_failure_is_told_even_if_the_tasks_end_at_once(cluster):
    pod = manifest(cluster, script("db", "echo $$$$ >/shared/pid; until test -e /shared/go; "
                                   "do sleep 0.02; done; exit 7",
                                   readinessProbe=probe("test -s /shared/pid")))
    step = srun(cluster, pod, "touch /shared/go; while test -e /proc/$(cat /shared/pid); "
                "do sleep 0.02; done")
    assert 'the sidecar "db" ended with status 7' in step.stderr


def test_the_tasks_outlive_a_restart_that_fails(cluster):
    agent = "#!/bin/sh\nuntil test -e /shared/go; do sleep 0.02; done; rm /shared/agent\n"
    cluster.write("agent", agent, 0o755)
    pod = manifest(cluster, {"name": "agent", "command": ["agent"],
                             "env": [{"name": "PATH", "value": "/shared:/bin"}]},
                   init=[script("copy", f"cp {cluster.dir}/agent /shared")])
    step = cluster.start(["srun", f"--environment={pod}", "sh", "-c",
                          "touch /shared/go; read line; echo $line"])
    assert any('"agent" cannot start' in line for line in step.stderr)
    assert step.communicate("alive\n", timeout=60)[0] == "alive\n"


def test_a_name_cannot_pass_to_a_pod_that_is_not_running(cluster):
    pod = manifest(cluster, script("db", IDLE))
    job = cluster.sbatch(f"srun --container-image={cluster.image('busybox')} --container-name=one "
                         f"true\nsrun --environment={pod} --environment-name=one echo ran")
    assert "does not have this pod's containers" in job.output and "ran\n" not in job.output


def test_logs_restarts_and_cancelling(cluster):
    pod = manifest(cluster, script("flaky", f"echo start; test -e /shared/again && {IDLE}; "
                                   f"touch /shared/again; until test -e {cluster.dir}/running; "
                                   "do sleep 0.1; done; exit 7"))
    step = cluster.start(["srun", f"--environment={pod}", "sh", "-c",
                          f"touch {cluster.dir}/running; {IDLE}"])
    appears(cluster.dir / "running")
    job = only_job(cluster)
    follower = cluster.start(["brolga", "logs", "--follow", job, "flaky"])
    wait_until(lambda: cluster.run(["brolga", "logs", job]).stdout == "start\nstart\n", "a restart")
    assert cluster.run(["brolga", "logs", job], user="alice", check=False).stdout == ""
    cluster.run(["scancel", job])
    assert re.findall("the sidecar .*;", finish(step)[2]) == [
        'the sidecar "flaky" ended with status 7, and is restarted;']
    assert finish(follower) == (0, "start\nstart\n", "")
    assert "no such logs" in cluster.run(["brolga", "logs", job, "other"], check=False).stderr
    cluster.assert_clean()


def test_a_sidecar_that_will_not_stop_is_killed(cluster):
    pod = manifest(cluster, script("stubborn", "trap '' TERM; setsid sleep 1000 & "
                                   f"touch /shared/up; {IDLE}",
                                   readinessProbe=probe("test -e /shared/up")),
                   terminationGracePeriodSeconds=1)
    assert srun(cluster, pod, "exit 4", check=False).returncode == 4
    cluster.assert_clean()


@pytest.mark.parametrize("launcher", ["sbatch", "salloc"])
def test_a_jobs_steps_share_one_pod_on_each_node(cluster, launcher):
    pod = manifest(cluster, script("once", f"echo $SLURMD_NODENAME >>{cluster.dir}/starts; "
                                   f"hostname >/shared/id; {IDLE}",
                                   readinessProbe=probe("test -s /shared/id")))
    steps = "srun sh -c 'echo again >>/shared/id'; srun cat /shared/id"
    if launcher == "sbatch":
        output = cluster.sbatch(f"test -s /shared/id && {steps}", "-N2",
                                f"--environment={pod}").output
    else:
        output = cluster.run(["salloc", "-N2", f"--environment={pod}", "sh", "-c", steps]).stdout
    assert sorted(re.findall(r"(?m)^\w+$", output)) == ["again", "again", "node1", "node2"], output
    assert sorted((cluster.dir / "starts").read_text().split()) == ["node1", "node2"]
    cluster.assert_clean()


def test_a_later_steps_mount_does_not_hide_the_volumes_below_it(cluster):
    settings = {"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"key": "value\n"}}
    pod = manifest(
        cluster, init=[script("make", "echo by init >/shared/made")], others=[settings],
        volumes=[{"name": "settings", "configMap": {"name": "settings"}}],
        main={"volumeMounts": [{"name": "shared", "mountPath": "/work/shared"},
                               {"name": "settings", "mountPath": "/work/key", "subPath": "key"}]})
    job = cluster.sbatch(
        f"srun --container-mounts={cluster.mkdir('work')}:/work sh -c 'cd /work; "
        "cat shared/made key; touch key 2>/dev/null || echo fixed; echo back >shared/answer'\n"
        "cat /shared/answer", f"--environment={pod}")
    assert job.output.splitlines()[-4:] == ["by init", "value", "fixed", "back"], job.output
    cluster.assert_clean()


def test_an_edf_names_a_manifest_and_run_takes_it(cluster):
    manifest(cluster, init=[script("greet", "echo hello $WHO | tee /shared/greeting")],
             main={"env": [{"name": "A", "value": "pod"}, {"name": "WHO", "value": "pod"}]})
    edf = cluster.edf(pod="./pod.yaml", env={"WHO": "edf"})
    command = "cat /shared/greeting; echo $A $WHO"
    assert srun(cluster, edf, command).stdout == "hello\npod edf\n"
    assert cluster.run(["brolga", "run", edf, "--", "sh", "-c", command],
                       node="node1").stdout == "hello\npod edf\n"
    assert cluster.run(["brolga", "logs", "local"]).stdout == "hello\n"
    cluster.assert_clean()


def test_the_main_container_is_attached_to_and_saved(cluster):
    pod = manifest(cluster, script("idle", IDLE), main={"env": [{"name": "WHO", "value": "main"}]})
    step = cluster.start(["srun", f"--environment={pod}", "--container-save=saved.sqsh", "sh", "-c",
                          "echo kept >/file; touch running; until test -e go; do sleep 0.1; done"])
    appears(cluster.dir / "running")
    assert cluster.run(["brolga", "attach", only_job(cluster), "--", "sh", "-c",
                        "echo $WHO; touch go"]).stdout == "main\n"
    assert finish(step)[0] == 0
    assert srun(cluster, cluster.edf(image="./saved.sqsh"), "cat /file").stdout == "kept\n"
    cluster.assert_clean()


def test_stop_hooks_run_for_every_container(cluster):
    hook = cluster.write("hook", f"#!/bin/sh\necho stopped >>{cluster.dir}/stops\n", 0o755)
    cluster.write("hooks.d/stop.json", json.dumps({
        "version": "1.0.0", "hook": {"path": str(hook)}, "when": {"always": True},
        "stages": ["poststop"]}))
    cluster.site(f"[podman]\nhooks_dirs = ['{cluster.dir}/hooks.d']\n[timeouts]\nstop = 20")
    srun(cluster, manifest(cluster, script("idle", IDLE), init=[script("init", "true")]), "true")
    assert (cluster.dir / "stops").read_text() == "stopped\n" * 3
    cluster.assert_clean()


def test_validate_and_render_cover_every_container(cluster):
    pod = manifest(cluster, script("db", "echo $(SLURM_JOB_ID)", image="localhost:5000/absent"))
    report, = json.loads(cluster.run(["brolga", "validate", "--json", pod], check=False).stdout)
    assert [error["message"].split(": ")[0] for error in report["errors"]] == [
        f"{pod}:{line_of(pod, 'absent')}"]
    shown = json.loads(cluster.run(["brolga", "render", "--json", pod]).stdout)
    sidecar, = shown["pod"]["containers"]
    assert shown["image"] == cluster.image("busybox")
    assert (sidecar["role"], sidecar["image"], sidecar["command"][2]) == (
        "sidecar", "localhost:5000/absent", "echo $(SLURM_JOB_ID)")
    assert cluster.run(["brolga", "validate", manifest(cluster)]).stderr == ""


def test_a_queued_job_runs_what_was_submitted(cluster):
    def version(text):
        return cluster.push(cluster.load_image("busybox").extend(oci.layer({"version": text})))

    pod = manifest(cluster, init=[script("copy", "cp /version /shared", image=version("first"))])
    job = cluster.submit("cat /shared/version", "--hold", f"--environment={pod}")
    cluster.run(["brolga", "pull", version("second")])
    pod.unlink()
    cluster.run(["scontrol", "release", job])
    assert cluster.wait(job).output.endswith("first")


def test_faults_are_named_at_submission(cluster):
    pod = manifest(cluster, script("db", IDLE, securityContext={"privileged": True}, imagee="x"))
    said = cluster.run(["sbatch", f"--environment={pod}", "--wrap=true"], check=False).stderr
    assert f'pod.yaml:{line_of(pod, "privileged")}: "privileged" cannot be honoured' in said
    assert f'pod.yaml:{line_of(pod, "imagee")}: unknown field "imagee"' in said
    pod = manifest(cluster, script("db", IDLE, image="localhost:5000/absent"))
    assert "absent" in refusal(cluster, pod)
    assert cluster.run(["squeue", "--noheader"]).stdout == ""
    pod = manifest(cluster, nodeSelector={"disk": "ssd"})
    assert f'pod.yaml:{line_of(pod, "nodeSelector")}: "nodeSelector" has no effect' in srun(
        cluster, pod, "true").stderr


@pytest.mark.parametrize("policy, message", [
    ("allowed_mount_sources = ['/scratch']", 'does not allow mounting "/etc"'),
    ("locked_mounts = ['/guarded']", 'does not let an EDF mount at "/guarded"'),
    ("locked_env = ['GUARDED']", 'does not let an EDF change the variable "GUARDED"'),
    ("allowed_registries = ['localhost:5000/busybox']", "does not allow the image"),
], ids=["source", "target", "variable", "registry"])
def test_the_node_applies_the_sites_policy_to_sidecars(cluster, policy, message):
    sidecar = script("db", IDLE, image=cluster.push(cluster.load_image("busybox")),
                     env=[{"name": "GUARDED", "value": "1"}],
                     volumeMounts=[{"name": "etc", "mountPath": "/host"},
                                   {"name": "shared", "mountPath": "/guarded"}])
    pod = manifest(cluster, sidecar, volumes=[{"name": "etc", "hostPath": {"path": "/etc"}}])
    request = cluster.run(["salloc", f"--environment={pod}", *SHOW_REQUEST]).stdout
    cluster.site(f"[policy]\n{policy}")
    at_submission = refusal(cluster, pod)
    assert message in at_submission and reporting_nodes(at_submission) == []
    step = cluster.run(["srun", "echo", "ran"], check=False,
                       env={"SLURM_BROLGA_REQUEST": request.replace(" name=pod", "")})
    assert step.stdout == "" and message in step.stderr and reporting_nodes(step.stderr)


def test_a_node_takes_the_first_releases_request(cluster):
    request = ('1 pull=missing {"entrypoint":{"at":[0,0],"value":false},"env":{"A":{"at":[1,2],'
               '"value":"b"}},"files":["","e.toml"],"image":{"at":[1,1],"value":"'
               + cluster.image("busybox") + '"},"version":1,"writable":{"at":[0,0],"value":true}}')
    assert lines(cluster.run(["srun", "sh", "-c", "echo $A; ls -d /.brolga"],
                             env={"SLURM_BROLGA_REQUEST": request})) == ["/.brolga", "b"]


def test_a_log_is_bounded_and_keeps_its_end(cluster):
    pod = manifest(cluster, init=[script("loud", "seq 5000000")])
    array = cluster.submit("true", f"--environment={pod}", "--array=4-5%1")
    cluster.wait_for_idle()
    kept = cluster.run(["brolga", "logs", f"{array}_4"]).stdout
    assert 10 << 20 < len(kept) <= 20 << 20
    numbers = kept.split()[1:]
    assert numbers == [str(number) for number in range(int(numbers[0]), 5000001)]


def test_a_manifests_ending_may_be_in_capitals(cluster):
    pod = manifest(cluster).rename(cluster.dir / "POD.YAML")
    assert cluster.run(["brolga", "run", pod.name, "--", "echo", "ran"]).stdout == "ran\n"


def test_gc_removes_old_logs(cluster):
    cluster.run(["brolga", "run", manifest(cluster, init=[script("a", "echo said")]), "--", "true"])
    log, = (cluster.dir / "logs").rglob("*.log")
    cluster.env["EDF_IMAGESTORE"] = cluster.dir / "store"
    cluster.run(["brolga", "gc"])
    assert log.exists()
    cluster.run(["touch", "--date=31 days ago", log])
    cluster.run(["brolga", "gc"])
    assert not log.exists()


def test_a_probe_does_not_pass_on_another_users_server(cluster):
    with socket.create_server(("127.0.0.1", 0)) as server:
        asks = {"tcpSocket": {"port": server.getsockname()[1]}, "periodSeconds": 1,
                "failureThreshold": 1}
        pod = manifest(cluster, script("late", "exec sleep 100", startupProbe=asks))
        step = cluster.run(["srun", f"--environment={pod}", "echo", "ran"], check=False)
    assert step.stdout == "" and "another user's server has port" in step.stderr

"""One node of a step reads the store, and Slurm carries what it has read to the others."""

import os
import shutil
import signal

import pytest

from .reading import Reading, reports
from .sandbox import machines
from .sandbox.layout import CONTROL, LOGIN, NODES, SYSTEM_PATH, USERS
from .steps import appears, finish, only_job

# Runs the real sbcast on a copy of the parcel with one byte changed.
SPOIL = """#!/usr/bin/python3
import os, sys
data = bytearray(open(sys.argv[-2], "rb").read())
data[{place} % len(data)] ^= 1
copy = os.memfd_create("", 0)
os.fchmod(copy, 0o600)
os.write(copy, data)
os.execv("/usr/bin/sbcast", [*sys.argv[:-2], f"/proc/self/fd/{{copy}}", sys.argv[-1]])
"""


@pytest.fixture
def reading(cluster):
    made = Reading(cluster)
    made.read("a")
    return made


def replace_sbcast(cluster, script):
    cluster.write("bin/sbcast", script, 0o755)
    cluster.env["PATH"] = f"{cluster.dir}/bin:{SYSTEM_PATH}"


def second_node(reading, *options, name="a"):
    only, = reports(reading.read(name, "-N2", *options), "node2")
    return only


def test_only_the_first_node_reads_the_store(cluster, reading):
    report = second_node(reading)
    assert report.from_broadcast > 20 and report.from_store < 0.2
    cluster.assert_clean()
    assert second_node(reading, name="b").from_store > 19
    # Two nodes are too few to get one unasked.
    for setting in ("false", ""):
        other = reading.environment("other.toml", broadcast=setting)
        assert second_node(reading, other).from_broadcast is None
    cluster.assert_clean()


def test_a_node_holds_only_a_part_of_the_jobs_memory(cluster, reading):
    job = cluster.sbatch(f"srun {reading.option} md5sum /a", "-N2", "--mem=40")
    report, = reports(job.output, "node2")
    assert job.output.count(reading.sum("a")) == 2
    assert 8 < report.from_broadcast < 13 and report.from_store > 7


def test_a_site_that_forbids_sbcast_is_waited_for_only_once(cluster, reading):
    replace_sbcast(cluster, "#!/bin/sh\necho not allowed here >&2; exit 1\n")
    said = reading.read("a", "-N2")
    assert "each node reads the store: not allowed here" in said
    assert reports(said, "node2")[0].has_given_up
    assert second_node(reading).from_broadcast is None
    cluster.assert_clean()


@pytest.mark.parametrize("place, least, most", [(0, 0, 0), (500_000, 15, 22)],
                         ids=["of another image", "with a damaged chunk"])
def test_a_parcel_that_is_not_right_is_not_used(cluster, reading, place, least, most):
    replace_sbcast(cluster, SPOIL.format(place=place))
    report = second_node(reading)
    assert least <= report.from_broadcast <= most and report.from_store > 0.03
    assert not report.has_given_up
    cluster.assert_clean()


def test_nobody_waits_for_a_node_with_its_own_copy_of_the_image(cluster, reading):
    for machine in (LOGIN, *NODES):
        cluster.run(["cp", reading.image, "/tmp/copy.sqsh"], node=machine)
        cluster.callback(cluster.run, ["rm", "/tmp/copy.sqsh"], node=machine)
    reading.image = "/tmp/copy.sqsh"
    reading.option = reading.environment()
    reading.read("a")
    report = second_node(reading)
    assert report.from_broadcast == 0 and not report.has_given_up


def test_a_node_that_stops_answering_holds_nobody_up(cluster, reading):
    replace_sbcast(cluster, f"""#!/bin/sh
        touch {cluster.dir}/sending; until [ -e {cluster.dir}/stopped ]; do sleep 0.02; done
        exec /usr/bin/sbcast "$@"\n""")
    step = cluster.start(["srun", "-N2", reading.option, "md5sum", "/a"])
    appears(cluster.dir / "sending")
    slurmd = int((CONTROL / "slurmd-node2.pid").read_text())
    os.kill(slurmd, signal.SIGSTOP)
    try:
        cluster.write("stopped", "")
        assert [step.stdout.readline().split()[0] for _ in range(2)] == [reading.sum("a")] * 2
    finally:
        os.kill(slurmd, signal.SIGCONT)
    assert finish(step)[0] == 0
    cluster.assert_clean()


def test_a_step_that_is_killed_leaves_no_parcel(cluster, reading):
    replace_sbcast(cluster,
                   f'#!/bin/sh\n/usr/bin/sbcast "$@"; touch {cluster.dir}/sent; sleep 60\n')
    step = cluster.start(["srun", "-N2", reading.option, "md5sum", "/a", "-"])
    appears(cluster.dir / "sent")
    assert list(machines.path_on("node1", "/dev/shm").glob("brolga-*/*"))
    cluster.run(["scancel", "--signal=KILL", f"{only_job(cluster)}.0"])
    finish(step)
    cluster.assert_clean()


def test_whoever_takes_the_inboxs_name_gains_nothing(cluster, reading):
    job = cluster.run(["salloc", "--no-shell", "-N2"]).stderr.split("allocation ")[-1].split()[0]
    inbox = machines.path_on("node2", f"/dev/shm/brolga-{USERS['bob'].uid}-inbox-{job}.0")
    inbox.mkdir()
    cluster.callback(shutil.rmtree, inbox)
    inbox.chmod(0o777)
    shutil.chown(inbox, "alice")
    victim = cluster.write("victim", "bob's own", 0o666)
    (inbox / "0").symlink_to(victim)

    assert second_node(reading, f"--jobid={job}").from_broadcast is None
    assert victim.read_text() == "bob's own"
    assert {path.lstat().st_mode & 0o777 for path in inbox.iterdir() if not path.is_symlink()} \
        == {0o600}

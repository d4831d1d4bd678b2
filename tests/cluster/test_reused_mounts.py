"""A job's later steps take over the mount of an earlier one, with the kernel's cache of it."""

import hashlib

import pytest

from tests.support import oci

from .reading import Reading, reports
from .sandbox.linux import wait_until
from .steps import appears, finish, process
from .stores import noise


@pytest.fixture
def reading(cluster):
    return Reading(cluster)


def allocate(cluster, reading, *options):
    """Gives the option for a job whose shelves have started."""
    granted = cluster.run(["salloc", "--no-shell", *options]).stderr
    job = "--jobid=" + granted.split("allocation ")[-1].split()[0]
    first = cluster.start(["srun", job, reading.option, "cat"])
    nodes = 2 if "-N2" in options else 1
    wait_until(lambda: sum("shelf" in each.argv[1:2] for each in cluster.processes()) == nodes,
               "the shelves")
    assert finish(first)[0] == 0
    return job


def test_a_script_on_one_node_needs_no_further_step(cluster, reading):
    step = f"srun {reading.option} sh -c"
    job = cluster.sbatch(f"""
        {step} 'md5sum /a; echo changed > /a; rm /b; touch /new'
        {step} 'md5sum /a; ls /b /new; echo step $SLURM_STEP_ID'
        srun {reading.environment("off.toml", reuse_mounts="false")} md5sum /a""")
    first, second, third = reports(job.output)
    assert not first.took_over and first.from_store > 20
    assert second.took_over and second.from_store < 1
    assert not third.took_over and third.from_store > 20
    assert job.output.count(reading.sum("a")) == 3
    assert {"/b", "ls: /new: No such file or directory", "step 1"} <= set(job.output.splitlines())
    cluster.assert_clean()


def test_a_script_with_one_step_on_several_nodes_gets_no_further_step(cluster, reading):
    step = f"srun {reading.option} sleep 1; squeue --steps --noheader --format=%j"
    job = cluster.sbatch(f"{step}; echo later; {step}", "-N2")
    before, after = job.output.split("later")
    assert "brolga-mounts" not in before and "brolga-mounts" in after
    cluster.assert_clean()


def test_each_node_of_an_allocation_keeps_its_mount(cluster, reading):
    job = allocate(cluster, reading, "-N2")
    reading.read("a", job)
    again = reports(reading.read("a", job))
    assert [(each.took_over, each.from_store < 1, not each.from_broadcast) for each in again] \
        == [(True, True, True)] * 2

    # While another step has node2's mount, that node is told that no broadcast comes.
    other = cluster.start(["srun", job, "-N1", "-n1", "-wnode2", "--overlap", reading.option,
                           "sh", "-c", "touch started; cat"])
    appears(cluster.dir / "started")
    cold, = reports(reading.read("a", job, "--overlap"), "node2")
    assert not cold.took_over and not cold.has_given_up
    finish(other)
    cluster.run(["scancel", job.split("=")[1]])
    cluster.assert_clean()


def test_a_replaced_image_file_is_mounted_afresh(cluster, reading):
    job = allocate(cluster, reading)
    reading.read("a", job)
    reading.files["a"], reading.files["b"] = reading.files["b"], reading.files["a"]
    reading.replace_image()
    assert not reading.report("a", job).took_over


def test_images_that_are_in_no_store_are_told_apart(cluster, reading):
    job = allocate(cluster, reading)
    for text in (noise(200_000, 1), noise(200_000, 2)):
        image = cluster.push(cluster.load_image("busybox").extend(oci.layer({"c": text})))
        done = cluster.run(["srun", job, f"--container-image={image}", "md5sum", "/c"],
                           env={"EDF_IMAGESTORE": "void"})
        assert done.stdout.split()[0] == hashlib.md5(text).hexdigest()


def test_steps_do_not_fail_because_of_each_other(cluster, reading):
    job = allocate(cluster, reading, "-n2")
    one = [job, "-n1", "--overlap"]
    busy = "while :; do cat /a /b; ls -R /bin; done >/dev/null 2>&1"
    cluster.run(["srun", *one, reading.option, "sh", "-c", f"({busy}) >/dev/null 2>&1 &"])
    assert reading.report("b", *one).took_over

    doomed = cluster.start(["srun", *one, reading.option, "sh", "-c", f"touch started; {busy}"])
    appears(cluster.dir / "started")
    server = process(cluster, lambda each: each.name == "brolga-fuse")
    assert not reading.report("a", *one).took_over
    cluster.run(["kill", "-KILL", server.pid])
    assert finish(doomed)[0] != 0
    assert reading.report("a", *one).took_over

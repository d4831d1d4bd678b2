"""The nodes of a wide step share one mark of use, and let the first of them import."""

import os
import time

from .harness import wait_until
from .steps import only_job
from .test_store_jobs import busybox_saying

WIDE = {"BROLGA_WIDE_STEP_NODES": 2}


def start_step(stores, nodes):
    """Gives it once every node has started, with the running marks by their hosts."""
    cluster = stores.cluster
    step = cluster.start(["srun", f"-N{nodes}", f"--container-image={cluster.image('busybox')}",
                          "sh", "-c", "echo started; read line"], env=WIDE)
    assert [step.stdout.readline() for _ in range(nodes)] == ["started\n"] * nodes
    return step, {mark.name.split(",")[3]: mark for mark in cluster.dir.rglob("*,running,*")}


def test_one_mark_protects_the_image_until_the_step_ends(stores):
    stores.brolga("pull", stores.cluster.image("busybox"))
    step, marks = start_step(stores, 1)
    assert list(marks) == ["node1"]
    step.communicate("\n")
    stores.cluster.assert_clean()

    step, marks = start_step(stores, 2)
    assert list(marks) == ["many-nodes"]
    assert "is using it" in stores.brolga("gc", "--force", "--max-size=0").stdout
    step.communicate("\n")
    stores.cluster.wait_for_idle()
    stores.brolga("gc", "--max-size=0")
    assert stores.files() == []


def step_after_planting(stores, owner, age):
    """Makes the shared mark before the step that it names, and gives the marks during that step."""
    cluster = stores.cluster
    image = cluster.image("busybox")
    stores.brolga("pull", image)
    cluster.submit("until test -e go; do sleep 0.1; done; "
                   f"srun --container-image={image} sh -c 'echo started; sleep 300'", "-N2",
                   env=WIDE)
    job, uid = only_job(cluster), stores.home.stat().st_uid
    mark = stores.root / (f"use/{stores.inspect(image)['digest'][7:]},running,{uid},many-nodes,,"
                          f"job:sandbox:{job}:0")
    mark.touch()
    mark.chmod(0o666)
    os.chown(mark, uid if owner == "bob" else 0, -1)
    os.utime(mark, (time.time() - age,) * 2)
    planted = mark.stat().st_mtime
    cluster.write("go", "")
    output = cluster.dir / f"slurm-{job}.out"
    wait_until(lambda: output.exists() and output.read_text() == "started\n" * 2, "the step")
    hosts = sorted(each.name.split(",")[3] for each in stores.root.glob("use/*,running,*"))
    return hosts, mark.stat().st_mtime > planted


def test_a_fresh_shared_mark_is_left_alone(stores):
    assert step_after_planting(stores, "bob", 60) == (["many-nodes"], False)


def test_an_old_shared_mark_is_renewed(stores):
    assert step_after_planting(stores, "bob", 3600) == (["many-nodes"], True)


def test_a_shared_mark_of_somebody_elses_is_not_relied_on(stores):
    assert step_after_planting(stores, "root", 60)[0] == ["many-nodes", "node1", "node2"]


def test_the_other_nodes_pause_before_they_touch_the_store(stores):
    """A lease alone would also give one import, so this looks at what each node does first."""
    cluster = stores.cluster
    name = cluster.push(busybox_saying(cluster, "ran"))

    def pauses_first(node, width):
        log, store = stores.home / f"calls-{node}-{width}", stores.home / f"store-{node}-{width}"
        cluster.run(["strace", "-f", "-o", log, "-e", "trace=mkdir,mkdirat,poll,ppoll", "brolga",
                     "run", cluster.edf(image=name), "--", "true"],
                    env={**WIDE, "SLURM_NODEID": node, "SLURM_STEP_NUM_NODES": width,
                         "EDF_IMAGESTORE": store})
        return "poll(NULL, 0," in log.read_text().partition(str(store))[0]

    assert [pauses_first(0, 2), pauses_first(1, 2), pauses_first(1, 1)] == [False, True, False]

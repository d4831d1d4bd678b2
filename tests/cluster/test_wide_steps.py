"""The nodes of a wide step share one mark of use."""

import os
import time

WIDE = {"BROLGA_WIDE_STEP_NODES": 2}
HOUR = 3600


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)
    return path.stat().st_mtime


def marks_during_step(stores, nodes):
    """The names of the running marks, once every node has started."""
    cluster = stores.cluster
    step = cluster.start(["srun", f"-N{nodes}", f"--container-image={cluster.image('busybox')}",
                          "sh", "-c", "echo started; read line"], env=WIDE)
    assert [step.stdout.readline() for _ in range(nodes)] == ["started\n"] * nodes
    marks = list(cluster.dir.rglob("*,running,*"))
    step.communicate("\n")
    cluster.assert_clean()
    return {mark.name.split(",")[3]: mark for mark in marks}


def test_one_mark_protects_the_image_until_it_lapses(stores):
    image = stores.cluster.image("busybox")
    stores.brolga("pull", image)
    assert list(marks_during_step(stores, 1)) == ["node1"]
    (host, mark), = marks_during_step(stores, 2).items()
    assert host == "many-nodes"

    fresh = age(mark, 60)
    marks_during_step(stores, 2)
    assert mark.stat().st_mtime == fresh
    age(mark, HOUR)
    marks_during_step(stores, 2)
    assert mark.stat().st_mtime > fresh

    assert "is using it" in stores.brolga("gc", "--force", "--max-size=0").stdout
    age(mark, 7 * HOUR)
    stores.brolga("gc", "--force", "--max-size=0")
    assert stores.images() == []


def test_a_shared_mark_of_somebody_elses_is_not_relied_on(stores):
    stores.brolga("pull", stores.cluster.image("busybox"))
    os.chown(marks_during_step(stores, 2)["many-nodes"], 0, 0)
    assert sorted(marks_during_step(stores, 2)) == ["many-nodes", "node1", "node2"]


def test_the_first_node_imports_for_all(stores):
    cluster = stores.cluster
    step = cluster.run(["srun", "-N2", "--label", f"--container-image={cluster.image('busybox')}",
                        "echo", "ran"], env=WIDE)
    assert step.stdout.count("ran") == 2 and len(stores.images()) == 1
    assert len(list(cluster.dir.rglob("*,running,*"))) == 1

"""An installation works by itself, at any prefix."""

from .steps import lines, load_installation


def test_the_main_job_runs_from_an_installation(cluster):
    prefix = load_installation(cluster)
    edf = cluster.edf(image=cluster.image("busybox"), annotations={"pytorch.enabled": "true"})
    step = cluster.run(["srun", "-N2", f"--environment={edf}", "sh", "-c",
                        "echo $RANK; ps -o args | grep -m1 -o '^/[^ ]*brolga-helper'"])
    helper = f"{prefix}/libexec/brolga/brolga-helper"
    assert lines(step) == [helper, helper, "0", "1"]
    cluster.run([prefix / "bin/brolga", "doctor"], node="node1")

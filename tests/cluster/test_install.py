"""An installation works by itself, at any prefix."""

import subprocess

from .sandbox.layout import BUILD
from .steps import lines


def test_the_main_job_runs_from_an_installation(cluster):
    prefix = cluster.dir / "prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    cluster.plugstack(f"required {prefix}/lib/slurm/spank_brolga.so\n")
    edf = cluster.edf(image=cluster.image("busybox"), annotations={"pytorch.enabled": "true"})
    step = cluster.run(["srun", "-N2", f"--environment={edf}", "sh", "-c",
                        "echo $RANK; ps -o args | grep -m1 -o '^[^ ]*brolga-helper'"])
    helper = f"{prefix}/libexec/brolga/brolga-helper"
    assert lines(step) == [helper, helper, "0", "1"]
    cluster.run([prefix / "bin/brolga", "doctor"], node="node1")

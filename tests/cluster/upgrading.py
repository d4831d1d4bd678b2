"""The jobs that an upgrade must not disturb, whichever way it is made."""

import json
from typing import Callable

from .harness import Cluster
from .sandbox.layout import LOGIN
from .steps import appears


def across_an_upgrade(cluster: Cluster, upgrade: Callable[[], object], node: str = LOGIN,
                      starts_another: bool = True) -> None:
    """Calls `upgrade` while one job runs and another waits, and checks that both end well.

    Unless `starts_another`, the running job must be refused a second named container.
    """
    cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
    image = cluster.push(cluster.load_image("busybox").extend(Env=["PATH=/bin:/usr/bin", "V=old"]))
    cluster.run(["brolga", "pull", image], node=node)
    edf = cluster.edf(image=image, mounts=[str(cluster.dir)], workdir=str(cluster.dir),
                      annotations={"pytorch.enabled": "true"})
    # The script is in a container, so each srun goes through the guest and the old supervisor.
    running = cluster.submit(f"""
srun --environment-name=kept sh -c 'echo kept > /mark'
touch started; until [ -e upgraded ]; do sleep 0.1; done
srun --environment-name=kept --container-mounts={cluster.dir}:/more cat /mark
srun sh -c 'echo fresh $WORLD_SIZE'
srun --environment-name=later echo later 2>/dev/null || echo refused
""", "-N2", f"--environment={edf}", node=node)
    queued = cluster.submit("srun sh -c 'echo $V $WORLD_SIZE'", "-N2", "--hold",
                            f"--environment={edf}", node=node)
    appears(cluster.dir / "started")
    edf.unlink()
    cluster.push(cluster.load_image("busybox").extend(Env=["V=moved"]))

    upgrade()

    listed = json.loads(cluster.run(["brolga", "ps", "--json", running], node=node).stdout)
    assert sorted(each["name"] or each["step"] for each in listed) == ["batch", "kept", "kept"]
    assert cluster.run(["brolga", "attach", running, "--name=kept", "--", "cat", "/mark"],
                       node=node).stdout == "kept\n"
    cluster.write("upgraded", "")
    cluster.run(["scontrol", "release", queued], node=node)
    ended = [cluster.wait(job) for job in (running, queued)]
    last = "later\nlater\n" if starts_another else "refused\n"
    assert [(job.state, job.output) for job in ended] == [
        ("COMPLETED", "kept\nkept\nfresh 2\nfresh 2\n" + last),
        ("COMPLETED", "old 2\nold 2\n")], ended

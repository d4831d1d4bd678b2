"""The jobs that an upgrade must not disturb, whichever way it is made."""

import json
from typing import Callable

from .harness import Cluster
from .sandbox.layout import LOGIN
from .steps import appears

OTHER_RELEASE = "another release"


def across_an_upgrade(cluster: Cluster, upgrade: Callable[[], object], node: str = LOGIN,
                      same_release: bool = True) -> None:
    """Calls `upgrade` while one job runs and another waits, and checks that both end well.

    Unless both are the `same_release`, the running job's named containers must be refused clearly.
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
srun --environment-name=kept --container-mounts={cluster.dir}:/more cat /mark || true
srun sh -c 'echo fresh $WORLD_SIZE'
srun --environment-name=later echo later || true
""", "-N2", f"--environment={edf}", node=node)
    queued = cluster.submit("srun sh -c 'echo $V $WORLD_SIZE'", "-N2", "--hold",
                            f"--environment={edf}", node=node)
    appears(cluster.dir / "started")
    edf.unlink()
    cluster.push(cluster.load_image("busybox").extend(Env=["V=moved"]))

    upgrade()

    listed = json.loads(cluster.run(["brolga", "ps", "--json", running], node=node).stdout)
    assert sorted(each["name"] or each["step"] for each in listed) == ["batch", "kept", "kept"]
    attached = cluster.run(["brolga", "attach", running, "--name=kept", "--", "cat", "/mark"],
                           node=node, check=False)
    cluster.write("upgraded", "")
    cluster.run(["scontrol", "release", queued], node=node)
    ended = [cluster.wait(job) for job in (running, queued)]
    assert [job.state for job in ended] == ["COMPLETED", "COMPLETED"], ended
    assert ended[1].output == "old 2\nold 2\n", ended[1].output
    if same_release:
        assert attached.stdout == "kept\n"
        assert ended[0].output == "kept\nkept\nfresh 2\nfresh 2\nlater\nlater\n"
    else:
        assert attached.returncode != 0 and OTHER_RELEASE in attached.stderr
        assert all(OTHER_RELEASE in each["image"] for each in listed)
        lines = ended[0].output.splitlines()
        assert lines.count("fresh 2") == 2 and not {"kept", "later"} & set(lines)
        # Once for each node, in each of the two steps.
        assert sum(OTHER_RELEASE in line for line in lines) == 4, lines

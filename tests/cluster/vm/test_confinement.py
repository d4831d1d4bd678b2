"""Under systemd and cgroup v2, all of a container is the job's, and goes with it."""

import shutil

import pytest

from tests.support import oci

from ..sandbox.layout import NODES
from ..sandbox.vm import remote
from ..steps import busybox, finish, only_job
from .nodes import BROLGAS, MB, assert_all_in_job, job_memory, waiting_step, with_ballast

pytestmark = pytest.mark.vm


@pytest.mark.vm("all")
def test_the_nodes_are_like_a_sites(cluster, kernel):
    (cluster.dir / "closed").mkdir(0o700)
    versions = set()
    for node in NODES:
        facts = remote.shell(node, f"""uname -r; stat -fc %T /sys/fs/cgroup; aa-enabled
            ls {cluster.dir}/closed 2> /dev/null || echo squashed
            findmnt -no FSTYPE /shared; ls /sys/class/infiniband
            findmnt -no OPTIONS /scratch | grep -o '\\bvers=[0-9.]*'""").split()
        assert facts[0].startswith(f"{kernel}.")
        assert facts[1:-1] == ["cgroup2fs", "Yes", "squashed", "autofs", "rxe0"]
        versions.add(facts[-1])
    assert versions == {"vers=3", "vers=4.1" if kernel == "6.12" else "vers=4.2"}


@pytest.mark.vm("all")
def test_every_process_and_byte_of_a_thin_image_is_charged_to_the_job(cluster, stores, kernel):
    base = with_ballast(cluster, 8)
    stores.brolga("pull", cluster.push(base, "base"))
    thin = cluster.push(base.extend(oci.layer({"says": "thin\n"})), "thin")
    stores.brolga("pull", thin)
    assert stores.inspect(thin)["bases"]
    edf = cluster.edf(image=thin, annotations={"nvidia.enabled": "false"})
    step, said = waiting_step(cluster, """cat /says; nproc; cat /ballast > /dev/null
        dd if=/dev/zero of=/written bs=1M count=48 2> /dev/null
        cat /dev/card0 /dev/card1 2>&1 | cut -d : -f 3""",
                              f"--environment={edf}", "--gres=gpu:1", nodes=2)
    assert sorted(said) == sorted(
        ["thin", "1", " No such device or address", " Operation not permitted"] * 2)

    job = only_job(cluster)
    for node in NODES:
        names = assert_all_in_job(node, job)
        # Linux 5.10 has no overlay for users. 6.1 has one, but not on tmpfs.
        assert BROLGAS <= names and ("fuse-overlayfs" in names) == (kernel == "5.10")
        memory = job_memory(node, job)
        assert memory["file"] > (48 + 8) * MB
        assert (memory["shmem"] > 48 * MB) == (kernel != "6.1")
    assert finish(step)[0] == 0
    cluster.assert_clean()


@pytest.mark.parametrize("user, runtime", [("root", "crun"), ("root", "runc"), ("alice", "runc")])
def test_no_runtime_makes_a_cgroup_of_its_own(cluster, user, runtime):
    cluster.site(f'podman.runtime = "{runtime}"')
    cluster.run(["brolga", "convert", cluster.image("busybox"), "image.sqsh"])
    step, _ = waiting_step(cluster, "true", "-wnode1",
                           f"--container-image={cluster.dir}/image.sqsh", user=user)
    assert BROLGAS <= assert_all_in_job("node1", only_job(cluster))
    assert finish(step)[0] == 0
    cluster.assert_clean()


@pytest.mark.vm("all")
def test_a_read_only_mount_covers_what_autofs_mounts_later(cluster):
    name = cluster.dir.name
    cluster.callback(shutil.rmtree, cluster.mkdir(f"/shared/{name}"))
    cluster.write(f"/shared/{name}/data", "arrived\n")
    option = busybox(cluster, mounts=["/shared:/shared:ro"])
    step = cluster.run(["srun", "-wnode1", option, "sh", "-c", f"""cd /shared
        for try in $(seq 20); do cat {name}/data && break; sleep 0.5; done 2> /dev/null
        touch {name}/new 2>&1 | cut -d : -f 3"""])
    assert step.stdout == "arrived\n Read-only file system\n"

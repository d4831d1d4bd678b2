"""Launch lines that were written for Pyxis mean the same without it."""

import json

import pytest

from .steps import appears, busybox, finish, lines, only_job, stored

SPACES = "for kind in ipc net uts; do readlink /proc/self/ns/$kind; done | xargs"
LOOPBACK = "ip -o link | cut -d' ' -f2,3"


@pytest.fixture
def image(cluster):
    return f"--container-image={stored(cluster, cluster.image('busybox'))}"


def refusal(cluster, *options, **how):
    step = cluster.run(["srun", *options, "echo", "ran"], check=False, **how)
    assert step.returncode != 0 and step.stdout == ""
    return step.stderr


def test_enroots_variables_steer_a_step(cluster, image):
    job = cluster.sbatch(f"""srun --export=ALL,ENROOT_REMAP_ROOT=yes {image} id -u
ENROOT_REMAP_ROOT=y srun {image} --no-container-remap-root id -un
ENROOT_ROOTFS_WRITABLE=no ENROOT_CACHE_PATH=/absent srun {image} touch /x 2> /dev/null || echo ro
ENROOT_RESTRICT_DEV=y srun echo host""")
    assert job.output == "0\nbob\nro\nhost\n"
    assert "ENROOT_RESTRICT_DEV" in refusal(cluster, image, env={"ENROOT_RESTRICT_DEV": "y"})


def test_variables_steer_the_steps_of_a_job_that_has_the_image(cluster, image):
    job = cluster.run(["salloc", "-Q", image, "--no-container-remap-root", "sh", "-c",
                       "srun id -un; ENROOT_REMAP_ROOT=y PYXIS_CONTAINER_WORKDIR=/etc "
                       "srun sh -c 'id -u; pwd'"], env={"ENROOT_REMAP_ROOT": "y"})
    assert job.stdout == "bob\n0\n/etc\n"


def test_variables_steer_a_later_component(cluster, image):
    cluster.slurm_conf(SchedulerType="sched/backfill", SchedulerParameters="bf_interval=1")
    step = cluster.run(["srun", "id", "-un", ":", image, "id", "-u"],
                       env={"ENROOT_REMAP_ROOT": "y"})
    assert lines(step) == ["0", "bob"]


def test_a_users_files_for_enroot_are_named(cluster, image):
    file = cluster.write("enroot/mounts.d/data.fstab", "/data /data\n")
    step = cluster.run(["srun", image, "true"], env={"ENROOT_CONFIG_PATH": str(file.parents[1])})
    assert f'"{file}" has no effect' in step.stderr


def test_the_tasks_of_a_step_share_namespaces_of_their_own(cluster, image):
    job = cluster.sbatch(f"""{SPACES}; touch /dev/shm/hosts /dev/mqueue/hosts
srun -n2 -O {image} --container-unshare=net,ipc,uts sh -c '{SPACES}'
srun {image} --container-unshare=net,ipc --container-unshare=uts --container-remap-root sh -ec "
    {LOOPBACK}; hostname; hostname other; hostname; touch /dev/shm/own /dev/mqueue/own
    echo /dev/shm/* /dev/mqueue/*; squeue --noheader --format=%T"
hostname; echo /dev/shm/* /dev/mqueue/*; rm /dev/shm/hosts /dev/mqueue/hosts""", "-w", "node1")
    host, first, second, *rest = job.output.splitlines()
    assert first == second and not set(host.split()) & set(first.split())
    assert [line for line in rest if "NOARP" not in line] == [
        "lo: <LOOPBACK,UP,LOWER_UP>", "node1", "other", "/dev/shm/own /dev/mqueue/own", "RUNNING",
        "node1", "/dev/shm/hosts /dev/mqueue/hosts"]
    assert 'unknown namespace "pid"' in refusal(cluster, image, "--container-unshare=net,pid")
    cluster.assert_clean()


def test_later_steps_and_attach_enter_a_named_containers_namespaces(cluster, image):
    job = cluster.sbatch(f"""{SPACES}
srun {image} --container-name=c --container-unshare=net,ipc sh -c 'touch /dev/shm/a; {SPACES}'
srun --container-name=c --container-remap-root sh -c 'test -e /dev/shm/a && {SPACES}'
brolga attach $SLURM_JOB_ID -- sh -c '{SPACES}'
srun --container-name=c:no_exec sh -c '{SPACES}'
srun --container-name=c:no_exec --container-unshare=net,uts sh -c '{SPACES}; ip -o link show lo'
srun --container-name=c --container-unshare=uts echo ran""")
    host, first, later, attached, apart, own, loopback, *_ = job.output.splitlines()
    assert first == later == attached != host == apart
    assert set(own.split()) & set(f"{host} {first}".split()) == {host.split()[0]}
    assert "LOOPBACK,UP" in loopback and "not in a separate UTS namespace" in job.output


def test_features_work_in_private_namespaces_unless_they_need_the_network(cluster):
    unshare = "--container-unshare=net,ipc,uts"
    option = busybox(cluster, writable=False, annotations={"pytorch.enabled": "true"})
    assert cluster.run(["srun", option, unshare, "sh", "-c", "echo $RANK"]).stdout == "0\n"
    option = busybox(cluster, annotations={"ssh.enabled": "true"})
    assert "nobody could reach the SSH server" in refusal(cluster, option, unshare)


def test_the_flags_of_a_name(cluster, image):
    name = "run+" + "x" * 100 + "@é"
    job = cluster.sbatch(f"""srun {image} --container-name={name}:exec echo ran
srun {image} --container-name={name}:create srun --overlap touch /made
srun {image} --container-name={name}:create echo ran
srun --container-name={name}:exec ls /made
brolga ps --json > listed""")
    said = job.output.splitlines()
    assert "has no container named" in job.output and "ran" not in said and said[-1] == "/made"
    assert job.output.count("already has a container named") == 1
    assert [each["name"] for each in json.loads((cluster.dir / "listed").read_text())] == [name]
    job = cluster.sbatch("touch /a; srun ls /a", image, "--container-name=c:create")
    assert job.output == "/a\n"


def test_a_step_is_joined_by_its_number(cluster, image):
    first = cluster.start(["srun", image, "sh", "-c", "touch /mark ready; read line; ls /joined"])
    appears(cluster.dir / "ready")
    job = only_job(cluster)
    join = [f"--jobid={job}", "--overlap"]
    cluster.run(["srun", *join, f"--container-name={job}.0", "mv", "/mark", "/joined"])
    assert "no container named" in refusal(cluster, *join, f"--container-name={job}.77")
    first.stdin.write("\n")
    assert finish(first)[:2] == (0, "/joined\n")
    cluster.assert_clean()


def test_turning_the_home_off_spares_explicit_mounts(cluster, image):
    home = cluster.write("home/me/project/code", "").parents[1]
    cluster.write("home/me/private", "")
    off = f"HOME={home} srun {image} --no-container-mount-home"
    show = f"sh -c 'echo $(find {home} -type f | sort)'"
    job = cluster.sbatch(f"""{off} --container-mounts={home.parent} {show}
{off} --container-mounts={home} {show}
{off} --container-mounts={home}/project {show}
{off} {show}""")
    both = f"{home}/private {home}/project/code"
    assert job.output.splitlines() == [both, both, f"{home}/project/code", ""]


def test_the_home_follows_root(cluster, image):
    home = cluster.write("home/mine", "").parent
    job = cluster.sbatch(f"""export HOME={home}
srun {image} --container-name=c --container-remap-root --container-mounts=umount:/root \\
    --container-mount-home test ! -e /root/mine && echo removed
srun --container-name=c --container-mount-home ls /root""")
    assert job.output == "removed\nmine\n"


def test_relative_paths_and_the_options_of_a_tmpfs(cluster, image):
    cluster.write("data/file", "content\n")
    step = cluster.run([
        "srun", image, "--container-workdir=in", "--container-mounts=./data:./in:defaults+ro,"
        "tmpfs:/fast:size=1M+mode=750+noexec", "sh", "-c",
        "pwd; cat file; stat -c %a /fast; head -c 2000000 /dev/zero > /fast/big || echo full"])
    assert step.stdout == "/in\ncontent\n750\nfull\n"


def test_pam_accepts_the_users_account(cluster):
    """An image's own sshd asks it."""
    script = """import ctypes
pam, handle = ctypes.CDLL("libpam.so.0"), ctypes.c_void_p()
pam.pam_start(b"other", b"bob", (ctypes.c_void_p * 2)(), ctypes.byref(handle))
print(pam.pam_acct_mgmt(handle, 0))"""
    debian = f"--container-image={stored(cluster, cluster.image('mpi'))}"
    assert cluster.run(["srun", debian, "python3", "-c", script]).stdout == "0\n"


def test_enroots_spellings_of_an_image(cluster):
    host, name = stored(cluster, cluster.image("busybox")).split("/")
    cluster.run(["srun", f"--container-image=docker://me@{host}#{name}", "test", "-e", "/.brolga"])
    assert "docker save" in refusal(cluster, f"--container-image=dockerd://{name}")


def test_a_users_task_prolog_runs_in_the_container(cluster, image):
    text = "#!/bin/sh\nmkdir -p /opt/installed\necho export OWN=$SLURM_PROCID\n"
    prolog = cluster.write("tools/prolog", text, 0o755)
    show = "sh -c 'ls -d /opt/installed; echo $OWN'"
    script = f"{show}; srun --task-prolog=/tools/prolog {show}"
    job = cluster.sbatch(script, image, f"--container-mounts={prolog.parent}:/tools")
    assert job.output.splitlines()[-2:] == ["/opt/installed", "0"]
    assert "is not in the container" in refusal(cluster, image, "--task-prolog=/usr/bin/python3")


def test_a_site_can_give_pytorch_images_their_ranks(cluster, image):
    torch = cluster.push(cluster.load_image("busybox").extend(Env=["PYTORCH_VERSION=2.7.0"]))
    cluster.replace_file("/etc/brolga/features.d/pytorch.toml",
                         'enabled_by = ["PYTORCH_VERSION"]\n')
    show = ["-n2", "sh", "-c", "echo $RANK/$WORLD_SIZE"]
    assert lines(cluster.run(["srun", f"--container-image={torch}", *show])) == ["0/2", "1/2"]
    assert lines(cluster.run(["srun", image, *show])) == ["/", "/"]

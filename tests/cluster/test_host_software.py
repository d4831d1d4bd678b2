"""A host's module or conda settings do not break an image."""

from .pmix import needs_pmix
from .steps import busybox, stored


@needs_pmix
def test_the_images_mpi_and_which_work_beside_the_hosts(cluster):
    image = stored(cluster, cluster.image("mpi"))
    which = "() { ( alias ) | /usr/bin/which --tty-only --read-alias $@; }"
    step = cluster.run(["srun", "-v", "-n2", "--mpi=pmix", f"--container-image={image}", "bash",
                        "-ec", "which python3; /opt/mpi/allreduce"],
                       env={"OPAL_PREFIX": "/apps/openmpi", "BASH_FUNC_which%%": which})
    assert step.stdout.count("/usr/bin/python3") == step.stdout.count("sum 3") == 2
    assert step.stderr.count("the host's OPAL_PREFIX is left out") == 1


def test_what_is_mounted_or_asked_for_stays_and_the_host_gets_everything_back(cluster):
    show = "sh -c 'echo ${PYTHONPATH:--} ${VIRTUAL_ENV:--} ${SSL_CERT_FILE:--} ${CC:--}'"
    job = cluster.sbatch(f"""{show}
srun --environment-name=c --export=ALL,CC=/apps/gcc {show}
srun --environment=none {show}
""", busybox(cluster, env={"SSL_CERT_FILE": "${SSL_CERT_FILE}"}), env={
        "PYTHONPATH": cluster.dir, "VIRTUAL_ENV": "/apps/venv", "SSL_CERT_FILE": "/apps/ca",
        "CC": "/apps/gcc"})
    assert job.output.splitlines() == [f"{cluster.dir} - /apps/ca -",
                                       f"{cluster.dir} - /apps/ca /apps/gcc",
                                       f"{cluster.dir} /apps/venv /apps/ca /apps/gcc"]

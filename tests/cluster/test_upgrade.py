"""Jobs that are running or queued while Brolga is replaced."""

import shutil

import pytest

from tests.support import releases

from .sandbox.layout import BUILD, PLUGSTACK
from .shipping import installation_of
from .upgrading import across_an_upgrade


def replace(prefix, source):
    """File by file and by renaming, as dpkg and RPM do."""
    for directory in ("share", "libexec", "lib/slurm", "bin"):
        for file in filter(lambda path: path.is_file(), (source / directory).rglob("*")):
            target = prefix / file.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, prefix / "new").rename(target)


def use(cluster, prefix):
    """Slurm reads plugstack.conf for each step, so nothing is restarted."""
    cluster.replace_file(PLUGSTACK, f"required {prefix}/lib/slurm/spank_brolga.so\n")
    cluster.env["PATH"] = f"{prefix}/bin:/usr/bin"


def test_jobs_outlive_the_replacement_of_every_file(cluster):
    prefix = cluster.dir / "prefix"
    replace(prefix, BUILD)
    use(cluster, prefix)
    across_an_upgrade(cluster, lambda: replace(prefix, BUILD))
    cluster.assert_clean()


@pytest.mark.slow
def test_the_jobs_of_the_previous_release_outlive_a_change_of_prefix(cluster):
    use(cluster, installation_of(releases.PREVIOUS))
    across_an_upgrade(cluster, lambda: use(cluster, BUILD), same_release=False)
    cluster.assert_clean()


@pytest.mark.slow
def test_the_jobs_of_the_previous_release_outlive_an_upgrade_in_place(cluster):
    prefix = cluster.dir / "prefix"
    replace(prefix, installation_of(releases.PREVIOUS))
    use(cluster, prefix)
    across_an_upgrade(cluster, lambda: replace(prefix, BUILD), same_release=False)
    cluster.assert_clean()


@pytest.mark.slow
def test_one_step_spans_a_node_that_is_upgraded_and_one_that_is_not(cluster):
    previous = installation_of(releases.PREVIOUS)
    cluster.plugstack(f"required {previous}/lib/slurm/spank_brolga.so\n", node="node2")
    edf = cluster.edf(image=cluster.image("mpi"))
    step = cluster.run(["srun", "-N2", "--mpi=pmix", f"--environment={edf}", "/opt/mpi/allreduce"])
    assert step.stdout.count("sum 3") == 2

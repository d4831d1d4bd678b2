"""The host's real MPI and libfabric over Debian 11's, and what ranks need of each other."""

import subprocess
from pathlib import Path

import pytest

from .pmix import HAS_OPEN_MPI_6, needs_pmix
from .sandbox.layout import PROJECT
from .stand_ins import Site

needs_old_abi = pytest.mark.skipif(HAS_OPEN_MPI_6, reason="the host's Open MPI lacks symbols of "
                                   "the image's, so the feature is refused")


@pytest.fixture
def site(cluster):
    return Site(cluster)


@needs_old_abi
@pytest.mark.parametrize("name, soname, pmi, images", [
    ("mpich", "libmpich.so.12", "pmi2", "3.4.1"),
    pytest.param("openmpi", "libmpi.so.40", "pmix", "v4.1.0", marks=needs_pmix)])
def test_host_mpi_replaces_the_images_on_two_nodes(site, name, soname, pmi, images):
    program = f"which-{name}"
    image = site.image("debian11")
    own, = site.output(site.edf(image), program)
    assert own.split("|")[0].endswith(images)

    subprocess.run([f"mpicc.{name}", PROJECT / "tests/support/recipes/which_mpi.c", "-o",
                    site.cluster.dir / program], check=True)
    version = site.cluster.run([f"./{program}"]).stdout.split("|")[0]
    assert not version.endswith(images)
    inode = next(Path("/usr/lib").glob(f"*/{soname}")).stat().st_ino
    step = site.srun(site.edf(image, "mpi", "glibc"), "-N2", "-n4", f"--mpi={pmi}", program, "run")
    assert step.stdout == f"{version}|{inode}|10\n" * 4


@needs_old_abi
def test_host_mpi_says_why_it_cannot_work(site):
    assert "the image has glibc 2.31" in site.failure(site.edf(site.image("debian11"), "mpi"))
    assert "nothing in the image shows" in site.failure(site.edf(site.image(), "com.hooks.mpi"))


@pytest.mark.parametrize("provider, endpoint, nodes", [("tcp", "msg", 2), ("shm", "rdm", 1)])
def test_host_libfabric_carries_messages(site, provider, endpoint, nodes):
    site.feature("libfabric", programs=["fi_info", "fi_pingpong"])
    ping = f"fi_pingpong -p {provider} -e {endpoint} -I 10 -S 4096 -c"
    script = (f"if [ $SLURM_PROCID = 0 ]; then {ping}; else for try in $(seq 100); do "
              f"{ping} 127.0.0.1 > /dev/null 2>&1 && exit; sleep 0.1; done; exit 1; fi")
    edf = site.edf(site.image("debian11"), "libfabric", "glibc")
    step = site.srun(edf, f"-N{nodes}", "-n2", "--kill-on-bad-exit", "sh", "-c", script)
    assert step.stdout.splitlines()[1].split()[:3] == ["4k", "10", "=10"]


def test_without_the_feature_the_images_libfabric_is_all_there_is(site):
    assert "fi_info" in site.failure(site.edf(site.image("debian11")), "fi_info")


@needs_pmix
def test_pmix_needs_no_settings_and_keeps_the_users(site):
    image = site.image("debian11")  # Its PMIx is older than Slurm's, and has no munge.
    step = site.srun(site.edf(image), "-N2", "-n4", "--mpi=pmix", "which-openmpi", "run")
    assert step.stdout.count("|10\n") == 4 and step.stderr == ""
    mine = site.edf(image, env={"PMIX_MCA_psec": "none"})
    assert site.srun(mine, "--mpi=pmix", "sh", "-c", "echo $PMIX_MCA_psec $PMIX_MCA_gds",
                     env={"PMIX_MCA_gds": "ds21"}).stdout == "none ds21\n"


@needs_pmix
def test_a_root_that_pmix_will_refuse_is_told_so(site):
    def as_root(image, *words):
        return site.srun(site.edf(site.image(image)), "--container-remap-root", *words, check=False)

    step = as_root("debian11", "-N2", "--mpi=pmix", "which-openmpi", "run")
    assert step.returncode != 0 and step.stderr.count("--no-container-remap-root") == 1
    assert as_root("debian11", "true").stderr == as_root("glibc", "--mpi=pmix", "true").stderr == ""


def test_our_own_steps_take_no_vni(site):
    job = site.cluster.sbatch(f"srun --environment={site.edf(site.image())} --environment-name=c "
                              "true; scontrol --oneliner show step | grep brolga-hold", "-N2")
    assert "Network=no_vni" in job.output


def test_ranks_on_one_node_reach_each_others_memory_and_files(site):
    (site.root / "bin").mkdir()
    subprocess.run(["gcc", Path(__file__).with_name("neighbours.c"), "-o",
                    site.root / "bin/neighbours"], check=True)
    step = site.srun(site.edf(site.image()), "-N1", "-n2", "--mpi=pmi2", "neighbours")
    assert sorted(step.stdout.splitlines()) == [
        f"memory{rank} file{rank} cmd=response_to_init" for rank in (0, 1)]


def test_the_user_has_their_name_groups_and_home_in_any_image(site):
    assert site.srun(site.edf(site.image("musl")), "sh", "-c",
                     "id -un; id -gn; cd && pwd").stdout == "bob\nbob\n/home/bob\n"

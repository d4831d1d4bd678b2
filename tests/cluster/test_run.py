"""`brolga run` with no EDF, and saving a container's changes under a name."""

import pytest

from tests.support import oci

from .stores import Stores, noise


@pytest.fixture
def stores(cluster):
    return Stores(cluster)


def shell(stores, image, script, *options, **how):
    return stores.brolga("run", "--image", image, *options, "--", "sh", "-c", script, **how)


def test_options_stand_in_for_an_edf(cluster, stores):
    data = cluster.write("a,b/file", "data\n").parent
    done = shell(stores, cluster.image("busybox"), "cat file; echo $A $LANG; touch x || echo ro",
                 "--mount", f"{data}:/in:ro", "--workdir", "/in", "--env", "A=$b=c", "--env",
                 "LANG", env={"LANG": "de"})
    assert done.stdout == "data\n$b=c de\nro\n"


def test_options_go_on_top_of_an_edf(cluster, stores):
    edf = cluster.edf(image="absent", env={"A": "edf", "B": "edf"})
    assert shell(stores, cluster.image("busybox"), "echo $A $B", edf, "--env",
                 "B=option").stdout == "edf option\n"


def test_mistakes_are_refused_before_the_command_runs(cluster, stores):
    image = ["--image", cluster.image("busybox")]
    for words, message in (([], "name an EDF, or an image"),
                           ([*image, "--mount", "/absent"], "--mount: "),
                           ([*image, "--save", "Bad Name"], "Bad Name"),
                           ([*image, "--save", "/absent/x.sqsh"], "cannot write to"),
                           ([*image, "sh"], 'a command goes after "--"')):
        refused = stores.brolga("run", *words, "--", "echo", "ran", check=False)
        assert refused.returncode != 0 and message in refused.stderr and refused.stdout == ""


def test_a_saved_image_has_the_changes_and_costs_no_more(cluster, stores):
    base = cluster.push(cluster.load_image("busybox").extend(
        oci.layer({"ballast": noise(8 << 20), "old": "", "edited": "old\n",
                   "home": oci.directory()}), Env=["A=image"]))
    stores.brolga("pull", base)
    before = sum(file.stat().st_size for file in stores.files())
    saved = shell(stores, base, "rm /old; echo new > /edited; echo app > ~/app; echo key > ~/.key"
                  "; mkdir /home/joe; echo 1 > /home/joe/file",
                  "--remap-root", "--save", "mine")
    assert "are not saved" in saved.stderr and "would have ended" not in saved.stderr
    assert sum(file.stat().st_size for file in stores.files()) - before < 1 << 20
    step = cluster.run(["srun", "--container-image=mine", "sh", "-c",
                        "echo $A; cat /edited; ls -A /root; test -e /old || echo gone"])
    assert step.stdout.split() == ["image", "new", "app", "gone"]


def test_a_failed_command_does_not_replace_an_image_and_loses_nothing(cluster, stores):
    shell(stores, cluster.image("busybox"), "echo good > /made", "--save", "mine")
    failed = shell(stores, "mine", "echo bad >> /made; exit 3", "--save", "mine", check=False)
    assert failed.returncode == 3
    assert shell(stores, "mine", "cat /made").stdout == "good\n"
    assert shell(stores, "mine-failed", "cat /made").stdout == "good\nbad\n"


def test_changes_that_cannot_be_stored_are_kept_as_a_file(cluster, stores):
    failed = shell(stores, cluster.image("busybox"), "echo kept > /.wh.made", "--save", "mine",
                   check=False)
    assert failed.returncode == 1 and "brolga restore" in failed.stderr
    stores.brolga("restore", *cluster.dir.glob("*.changes"), "whole.sqsh")
    assert shell(stores, "./whole.sqsh", "cat /.wh.made").stdout == "kept\n"


def test_a_file_is_saved_to_and_from(cluster, stores):
    shell(stores, cluster.image("busybox"), "echo 1 > /made", "--save", "one.sqsh")
    shell(stores, "./one.sqsh", "echo 2 >> /made", "--save", "two")
    (cluster.dir / "one.sqsh").unlink()
    assert shell(stores, "two", "cat /made").stdout == "1\n2\n"


def test_a_jobs_container_is_saved_under_a_name(cluster, stores):
    stores.brolga("pull", cluster.image("busybox"))
    job = cluster.sbatch(f"""set -e
srun --container-image={cluster.image("busybox")} --container-name=c --container-remap-root \\
    sh -c 'echo installed > /made'
srun --container-name=c --no-container-remap-root sh -c 'echo secret > ~/.token'
brolga save $SLURM_JOB_ID --tag mine
srun --container-image=mine sh -c 'cat /made; find / -xdev -name .token'
""")
    assert job.state == "COMPLETED" and job.output.endswith("\ninstalled\n"), job
    assert "either a file" in stores.brolga("save", job.id, check=False).stderr
    cluster.assert_clean()

"""`brolga history` says what past jobs ran, and runs it again."""

import json
import stat

import pytest

from tests.support import oci

from .stores import Stores


@pytest.fixture
def stores(cluster):
    return Stores(cluster)


def history(stores, *words):
    return json.loads(stores.brolga("history", "--json", *words).stdout)


def files(stores):
    return list((stores.home / ".local/state/brolga/history").iterdir())


def again(stores, job, *command, **how):
    edf = stores.cluster.write("again.toml", stores.brolga("history", "--edf", job).stdout)
    return stores.cluster.run(["srun", f"--environment={edf}", *command], **how).stdout


def saying(cluster, text):
    return cluster.push(cluster.load_image("busybox").extend(oci.layer({"says": text})))


def test_a_job_runs_again_after_its_tag_and_its_edf_have_changed(cluster, stores):
    image = saying(cluster, "then\n")
    data = cluster.write("data/file", "data\n").parent
    edf = cluster.edf(image=image, mounts=[f"{data}:/in:ro"], workdir="/in", env={
        "PATH": "${PATH}:/x", "THREADS": "${N}", "RANK": "${SLURM_PROCID}", "PRICE": "$$5"})
    show = ["sh", "-c", "cat /says file; echo $PATH $THREADS $RANK $PRICE $BROLGA_IMAGE_DIGEST"]
    first = cluster.run(["srun", f"--environment={edf}", *show], env={"N": "3"}).stdout
    entry, = history(stores)
    assert entry.items() >= {"step": "0", "edf": str(edf), "image": image,
                             "digest": first.split()[-1]}.items()
    assert entry["digest"][:19] in stores.brolga("history").stdout
    edf.unlink()
    stores.brolga("rmi", image)
    stores.brolga("pull", saying(cluster, "now\n"))
    assert again(stores, entry["job"], *show, env={"N": "9"}) == first


def test_a_wide_job_with_many_steps_costs_one_private_file_an_environment(cluster, stores):
    edf = cluster.edf(image=cluster.image("busybox"))
    job = cluster.sbatch("srun -n4 true; srun true; srun --container-workdir=/bin true", "-N2",
                         "-n4", f"--environment={edf}")
    # The step brolga-mounts may have taken a number before it.
    steps = [each["step"] for each in history(stores, job.id)]
    assert steps in (["batch", "2"], ["batch", "3"])
    assert [stat.S_IMODE(file.stat().st_mode) for file in files(stores)] == [0o600, 0o600]
    assert stat.S_IMODE(files(stores)[0].parent.stat().st_mode) == 0o700
    assert again(stores, f"{job.id}.{steps[1]}", "pwd") == "/bin\n"
    assert "has no container for the job" in stores.refused("history", "99999")


def test_no_secret_is_stored(cluster, stores):
    edf = cluster.edf("[setup]\nrun = 'echo made > /made # hunter0'",
                      image=cluster.image("busybox"), env={"ODD": "${ODD}", "API_KEY": "hunter2"})
    cluster.run(["srun", f"--environment={edf}", "--container-env=OTHER", "true", "hunter5"],
                env={"ODD": "hunter1", "OTHER": "hunter3", "UNUSED": "hunter4"})
    file, = files(stores)
    assert "hunter" not in file.read_text()
    assert again(stores, history(stores)[0]["job"], "sh", "-c", "cat /made; echo $ODD $API_KEY",
                 env={"ODD": "a", "API_KEY": "b", "OTHER": "c"}) == "made\na b\n"
    stores.brolga("rmi", "--force", history(stores)[0]["digest"])
    refused = cluster.run(["sbatch", "--environment=./again.toml", "--wrap=true"], check=False,
                          env={"ODD": "a", "API_KEY": "b", "OTHER": "c"})
    assert refused.returncode != 0 and "sha256:" in refused.stderr


def test_saved_images_and_files_are_named_exactly(cluster, stores):
    def save(name, text):
        stores.brolga("run", "--image", cluster.image("busybox"), "--save", name, "--", "sh", "-c",
                      f"echo {text} > /says")

    for name in ("mine", "./mine.sqsh"):
        save(name, "then")
        cluster.run(["srun", f"--container-image={name}", "true"])
        save(name, "now")
    named, file = history(stores)
    assert again(stores, named["job"], "cat", "/says") == "then\n"
    assert "has been changed" in stores.brolga("history", "--edf", file["job"]).stderr


def test_a_home_that_cannot_be_written_does_not_disturb_a_job(cluster, stores):
    stores.brolga("pull", cluster.image("busybox"))
    cluster.env.update(HOME=cluster.mkdir("closed", "root"), SCRATCH=cluster.mkdir("scratch"))
    start = ["srun", f"--container-image={cluster.image('busybox')}", "true"]
    assert cluster.run(start).stderr == ""
    assert cluster.run(start, env={"BROLGA_HISTORY_DIR": "none"}).stderr == ""
    assert len(history(stores)) == 1

"""Marks of use: they last as long as their jobs, and give nobody a hold over another."""

import itertools
import os
import pwd
import shutil
import signal
import time
from contextlib import suppress

import pytest

from tests.support import oci

from .harness import wait_until
from .steps import only_job
from .stores import image_saying, timing
from .test_store_jobs import WAIT_THEN_READ, busybox_saying, srun

EVERYTHING = ["gc", "--max-size=0"]
BOB = pwd.getpwnam("bob").pw_uid


def pulled(stores, *options, **how):
    image = busybox_saying(stores.cluster, "needed")
    name = stores.cluster.push(image)
    stores.brolga("pull", name, *options, **how)
    return name, image.digest


def running(stores, name, *options):
    step = stores.cluster.start(srun(stores.cluster, name, *options, command=WAIT_THEN_READ))
    assert step.stdout.readline() == "started\n"
    return step


def test_a_job_pins_an_image_that_is_not_stored_yet(stores):
    cluster = stores.cluster
    name = cluster.push(image_saying("unused"))
    oci.push_index(name, [busybox_saying(cluster, "needed")])
    cluster.submit("true", "--hold", f"--container-image={name}")
    stores.brolga("gc")
    stores.brolga("pull", name)
    assert "may still be queued" in stores.brolga(*EVERYTHING).stdout


def test_an_array_pins_the_image_that_its_first_element_found(stores):
    cluster = stores.cluster
    name = cluster.push(image_saying("unused")).replace(":latest", ":later")
    earlier = cluster.submit("true", "--hold")
    array = cluster.submit("true", "--array=0-1", "--hold", f"--dependency=afterany:{earlier}",
                           f"--container-image={name}")
    cluster.push(busybox_saying(cluster, "needed"), "later")
    cluster.run(["scancel", earlier])
    cluster.run(["scontrol", "release", f"{array}_0"])
    wait_until(lambda: cluster.run(["squeue", "-h", "-r", "-o%K"]).stdout == "1\n", "one element")
    assert "may still be queued" in stores.brolga(*EVERYTHING).stdout


def test_a_pin_lasts_as_long_as_its_job_waits(stores):
    name, digest = pulled(stores)
    job = stores.cluster.submit("true", "--hold", f"--container-image={name}")
    stores.age(30)
    assert stores.removed(*EVERYTHING) == []
    stores.cluster.run(["scancel", job])
    assert stores.removed(*EVERYTHING) == [digest]


def slurm_knows(stores, job_name):
    """Makes Slurm seem to have forgotten all other jobs, such as those of earlier tests."""
    cluster = stores.cluster
    cluster.write("bin/squeue",
                  f'#!/bin/sh\nexec {shutil.which("squeue")} --name={job_name} "$@"\n', 0o755)
    cluster.env["PATH"] = f"{cluster.dir}/bin:{os.environ['PATH']}"


@pytest.mark.parametrize("command", ["sbatch --test-only --wrap=true", "sbatch -pnope --wrap=true",
                                     "salloc true"])
def test_a_submission_that_leaves_no_job_leaves_no_pin(stores, command):
    name, digest = pulled(stores)
    slurm_knows(stores, "over")
    program, *words = command.split()
    stores.cluster.run([program, "-Jover", f"--container-image={name}", *words], check=False)
    assert list(stores.root.glob("use/*,queued,*"))
    wait_until(lambda: not stores.cluster.run(["squeue", "-h"]).stdout, "the job's end")
    assert stores.removed(*EVERYTHING) == [digest]


def test_a_batch_job_keeps_its_pin_until_slurm_cannot_requeue_it(stores):
    name, digest = pulled(stores)
    for _ in range(2):
        job = stores.cluster.sbatch("cat /says", "-Jfinished", f"--container-image={name}")
        assert job.output == "needed"
    assert len(list(stores.root.glob("use/*,queued,*"))) == 1
    stores.age(1 / 24)
    slurm_knows(stores, "finished")
    assert "may still be queued" in stores.brolga(*EVERYTHING).stdout
    slurm_knows(stores, "nothing")
    assert stores.removed(*EVERYTHING) == [digest]


def test_an_allocation_keeps_its_pin_between_steps(stores):
    name, _ = pulled(stores)
    script = "srun true && brolga gc --max-size=0 --dry-run && brolga images --json"
    said = stores.cluster.run(["salloc", f"--container-image={name}", "sh", "-c", script]).stdout
    assert "keeping" in said and '"pinned": true' in said


def test_a_pin_stays_while_slurms_silence_proves_nothing(stores):
    cluster = stores.cluster
    name, digest = pulled(stores)
    slurm_knows(stores, "nothing")
    cluster.run(["sbatch", "--test-only", f"--container-image={name}", "--wrap=true"])
    [pin] = stores.root.glob("use/*,queued,*")
    stem, cluster_name, space, ended = pin.name.split(":")
    for holder, hours in [(f"{cluster_name}:{space}:{os.getpid()}", 24),  # Still submitting.
                          (f"{cluster_name}:otherhost:{ended}", 5),
                          (f"other:{space}:{ended}", 24)]:
        pin = pin.rename(pin.with_name(f"{stem}:{holder}"))
        stores.age(hours / 24)
        assert stores.removed(*EVERYTHING) == []
    pin.rename(pin.with_name(f"{stem}:{cluster_name}:otherhost:{ended}"))
    assert stores.removed(*EVERYTHING, "--dry-run") == [digest]
    cluster.write("bin/squeue", "#!/bin/sh\nexit 1\n", 0o755)
    assert stores.removed(*EVERYTHING) == []


def test_an_srun_that_gives_up_waiting_leaves_no_pin(stores):
    cluster = stores.cluster
    name, digest = pulled(stores)
    waiting = cluster.start(srun(cluster, name, "--hold"))
    wait_until(lambda: cluster.run(["squeue", "-h"]).stdout, "the job to be queued")
    assert stores.removed(*EVERYTHING) == []
    waiting.terminate()
    waiting.wait()
    assert stores.removed(*EVERYTHING) == [digest]


def test_a_suspended_job_keeps_its_image(stores):
    cluster = stores.cluster
    name, _ = pulled(stores)
    step = running(stores, name)
    job = only_job(cluster)
    cluster.run(["scontrol", "suspend", job], user="root")
    stores.age(30)
    assert f"(job {job}.0 " in stores.brolga(*EVERYTHING, "--force",
                                             env={"SQUEUE_STATES": "PENDING"}).stdout
    # Where Slurm does not answer, the mark is given the benefit of the doubt.
    stores.age(3)
    cluster.write("bin/scontrol", "#!/bin/sh\nexit 1\n", 0o755)
    cluster.env["PATH"] = f"{cluster.dir}/bin:{os.environ['PATH']}"
    assert stores.removed(*EVERYTHING) == []
    del cluster.env["PATH"]
    cluster.run(["scontrol", "resume", job], user="root")
    assert step.communicate("\n")[0] == "needed"


@pytest.mark.parametrize("array", [[], ["--array=3"]], ids=["job", "array"])
def test_a_killed_step_holds_nothing_while_its_job_goes_on(stores, array):
    cluster = stores.cluster
    name, digest = pulled(stores)
    job = cluster.submit(f"srun --container-image={name} sleep 300; touch ended; sleep 300", *array)
    wait_until(lambda: stores.images()[0]["running"], "the step")
    assert stores.removed("rmi", "--force", name) == []
    cluster.run(["scancel", "--signal=KILL", f"{job}{'_3' if array else ''}.0"])
    wait_until((cluster.dir / "ended").exists, "the step's end")
    wait_until(lambda: not stores.images()[0]["running"], "Slurm to forget the step")
    assert stores.removed("gc") == [digest] and stores.files() == []


def test_a_named_container_keeps_its_image_between_steps(stores):
    cluster = stores.cluster
    name, _ = pulled(stores)
    cluster.submit(f"srun --container-image={name} --container-name=kept true; touch ended; "
                   "sleep 300")
    wait_until((cluster.dir / "ended").exists, "the step's end")
    assert stores.removed("rmi", "--force", name) == []


def local_container(stores, name, **variables):
    run = stores.cluster.start(["brolga", "run", stores.cluster.edf(image=name), "--", "sh", "-c",
                                WAIT_THEN_READ], env=variables)
    assert run.stdout.readline() == "started\n"
    return run


def test_a_killed_process_holds_nothing(stores):
    name, digest = pulled(stores)
    local_container(stores, name)
    assert stores.removed("rmi", "--force", name) == []
    # All are stopped first, so that none tidies up after another.
    processes = stores.cluster.processes("brolga")
    for number, process in itertools.product((signal.SIGSTOP, signal.SIGKILL), processes):
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)
    wait_until(lambda: not stores.cluster.processes("brolga"), "their end")
    assert list(stores.root.glob("use/*,running,*")) and stores.removed("gc") == [digest]


def test_a_long_run_renews_its_mark(stores):
    name, _ = pulled(stores)
    run = local_container(stores, name, **timing(quick_hours=1))
    [mark] = stores.root.glob("use/*,running,*")
    stores.age(1, "*,running,*")
    wait_until(lambda: mark.stat().st_mtime > time.time() - 3600, "the renewal")
    mark.unlink()
    wait_until(mark.exists, "a purged mark's return")
    assert stores.removed(*EVERYTHING, "--force") == []
    assert run.communicate("\n")[0] == "needed"


def test_a_job_that_can_make_no_mark_is_protected_all_the_same(stores):
    name, digest = pulled(stores)
    (stores.root / "use").chmod(0o500)
    step = running(stores, name)
    (stores.root / "use").chmod(0o700)
    assert "could leave no mark" in stores.brolga(*EVERYTHING, "--force").stdout
    assert step.communicate("\n")[0] == "needed"
    stores.age(1)
    assert stores.removed(*EVERYTHING) == [digest]


@pytest.fixture
def site(stores):
    """The options with which root works on a site store."""
    directory = stores.cluster.mkdir("site", "root")
    stores.cluster.site(f'images.site_stores = ["{directory}"]')
    return {"user": "root", "env": {"EDF_IMAGESTORE": directory}}


def marks_of(site):
    return site["env"]["EDF_IMAGESTORE"] / "brolga-v1/use"


def test_no_user_holds_back_the_owner(stores, site):
    cluster = stores.cluster
    name, digest = pulled(stores, **site)
    held = cluster.submit("true", "--hold")
    stem = f"{marks_of(site)}/{digest[7:]}"
    cluster.run(["touch", "-d", "2099-01-01", f"{stem},running,0,node1,1", f"{stem},queued,0"],
                user="alice")
    assert stores.removed(*EVERYTHING, "--grace=0", "--dry-run", **site) == [digest]
    holders = ["", "process:0:1", "job:other:1:", "job:sandbox:999999:", f"job:sandbox:{held}:"]
    cluster.run(["touch", f"{stem},named,0",
                 *(f"{stem},running,{BOB},node1,2,{holder}" for holder in holders)], user="alice")
    assert stores.removed("rmi", "--force", name, **site) == [digest]


def test_the_owner_spares_a_real_job_unless_told_not_to(stores, site):
    name, digest = pulled(stores, **site)
    running(stores, name)
    assert stores.removed("rmi", "--force", name, **site) == []
    assert stores.removed("gc", "--ignore-running", **site) == [digest]


def test_no_user_unprotects_anothers_job(stores, site):
    cluster = stores.cluster
    name, digest = pulled(stores, **site)
    taken = f"{marks_of(site)}/{digest[7:]},queued,{BOB}"
    cluster.run(["install", "-m", "666", "/dev/null", taken], user="alice")
    cluster.submit("true", "--hold", f"--container-image={name}")
    cluster.run(["rm", taken], user="alice")
    assert "a job that bob submitted" in stores.brolga("rmi", "--grace=0", name, **site).stdout


def test_gc_clears_what_is_no_mark(stores, site):
    cluster = stores.cluster
    _, digest = pulled(stores, **site)
    use, before = marks_of(site), len(list(marks_of(site).iterdir()))
    outside = cluster.write("outside/file", "not the store's")
    for argv in (["touch", use / "junk", use / f"{digest[7:]},odd,1", use / f"{'0' * 64},queued,1",
                  *(use / f"{digest[7:]},used,{number}" for number in range(1, 5))],
                 ["mkdir", "-p", use / "tree/below"], ["mkfifo", use / f"{digest[7:]},queued,2"],
                 ["cp", "/etc/passwd", use / f"{digest[7:]},queued,3"],
                 ["ln", "-s", outside.parent, use / "link"]):
        cluster.run(argv, user="alice")
    stores.brolga("gc", **site)
    assert len(list(use.iterdir())) == before and outside.exists()

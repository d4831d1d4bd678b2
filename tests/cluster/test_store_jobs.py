"""The store as jobs use it: importing on the nodes, pins, holds and pull policies."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from tests.support import oci

from .harness import wait_until
from .sandbox.layout import WORKSTATION
from .stores import noise
from .test_conversion import sif_file
from .test_registry import AUTH_FILE, PASSWORD, auths, encoded, start_secure_registry, trust

WAIT_THEN_READ = "echo started && read line && cat /says"


def busybox_saying(cluster, text):
    return cluster.load_image("busybox").extend(oci.layer({"says": text}))


def srun(cluster, image, *options, command="cat /says"):
    edf = cluster.edf(name=f"{len(list(cluster.dir.glob('*.toml')))}.toml", image=image)
    return ["srun", f"--environment={edf}", *options, "sh", "-c", command]


def test_two_nodes_fetch_each_blob_once_and_the_second_job_nothing(stores):
    cluster, proxy = stores.cluster, stores.proxy()
    image = busybox_saying(cluster, "hello\n")
    name = stores.behind(proxy, image)
    assert cluster.run(srun(cluster, name, "-N2")).stdout == "hello\n" * 2
    assert [proxy.count(blob.digest) for blob in image.blobs()] == [1] * len(image.blobs())
    stores.behind(proxy, busybox_saying(cluster, "moved\n"))
    proxy.seen.clear()
    second = cluster.run(srun(cluster, name, "-wnode2"))
    assert (second.stdout, second.stderr, proxy.seen) == ("hello\n", "", [])
    assert cluster.run(srun(cluster, name, "--pull=newer")).stdout == "moved\n"
    assert stores.says(name) == "moved\n"


def test_a_running_job_outlasts_a_rebuilt_tag_rmi_and_gc(stores):
    cluster = stores.cluster
    names = [cluster.push(busybox_saying(cluster, "old"), tag) for tag in ("test", "dev")]
    stores.brolga("pull", *names)
    old = stores.inspect(names[0])
    job = cluster.start(srun(cluster, names[0], command=WAIT_THEN_READ))
    assert job.stdout.readline() == "started\n"
    stores.brolga("pull", *(cluster.push(busybox_saying(cluster, "new"), tag)
                            for tag in ("test", "dev")))
    assert {image["digest"] == old["digest"]: sorted(image["names"])
            for image in stores.images()} == {True: [], False: sorted(names)}
    assert cluster.run(srun(cluster, names[1], "-wnode2")).stdout == "new"
    for words in (["rmi", "--force", old["digest"]], ["gc", "--force", "--max-size=0"]):
        assert 'a job of bob on "node1" is using it' in stores.brolga(*words).stdout
    assert os.path.exists(old["path"])
    assert job.communicate("\n")[0] == "old"
    wait_until(lambda: not any(image["running"] for image in stores.images()), "the job's end")
    stores.brolga("gc", "--force")
    assert stores.images() == []


def test_a_queued_job_pins_its_image_in_a_site_store(stores):
    cluster, proxy = stores.cluster, stores.proxy()
    site = cluster.mkdir("site", "root")
    cluster.site(f'images.site_stores = ["{site}"]')

    def admin(*words):
        return stores.brolga(*words, "--store", site, user="root").stdout

    name = stores.behind(proxy, busybox_saying(cluster, "submitted"))
    admin("pull", name, "--name", "blessed")
    job = cluster.submit("cat /says", "--hold", f"--environment={cluster.edf(image='blessed')}")
    stores.behind(proxy, busybox_saying(cluster, "later"))
    admin("pull", name, "--name", "blessed")
    proxy.close()
    assert "a job that bob submitted with it may still be queued" in admin("gc", "--grace=0")
    cluster.run(["scontrol", "release", job])
    assert cluster.wait(job).output.endswith("submitted")
    stores.age(15, store=site)
    assert [each["removed"] for each in json.loads(admin("gc", "--grace=0", "--json"))] == [True]


def test_a_queued_job_imports_what_was_submitted_and_leaves_the_tag_alone(stores):
    cluster = stores.cluster
    name = cluster.push(busybox_saying(cluster, "unused"))
    oci.push_index(name, [oci.Image([], "s390x"), busybox_saying(cluster, "submitted")])
    job = cluster.submit("cat /says", "--hold", f"--environment={cluster.edf(image=name)}")
    stores.brolga("pull", cluster.push(busybox_saying(cluster, "later")))
    cluster.run(["scontrol", "release", job])
    assert cluster.wait(job).output.endswith("submitted")
    assert stores.says(name) == "later"


def test_a_silent_registry_delays_a_submission_by_one_time_out(stores):
    cluster, proxy = stores.cluster, stores.proxy()
    cluster.site("timeouts.registry = 1")
    cluster.callback(proxy.stall("/").set)
    submitted = cluster.run(["sbatch", "--hold", "--wrap=true",
                             f"--environment={cluster.edf(image=f'{proxy.host}/app')}"], timeout=30)
    assert "timed out" in submitted.stderr and proxy.count("/manifests/") == 1


def test_sbatch_checks_the_login_and_keeps_it_out_of_the_job(stores):
    cluster = stores.cluster
    registry = start_secure_registry(cluster)
    trust(stores, registry)
    option = f"--environment={cluster.edf(image=registry.image)}"
    sbatch = ["sbatch", "--parsable", "--hold", "--job-name=login-check", option, "--wrap=true"]
    refused = cluster.run(sbatch, check=False)
    assert refused.returncode != 0 and "without a login" in refused.stderr
    stores.configure(AUTH_FILE, auths(registry.host, "mistaken"))
    refused = cluster.run(sbatch, check=False)
    assert refused.returncode != 0 and AUTH_FILE in refused.stderr
    assert "mistaken" not in refused.stderr
    assert cluster.run(["squeue", "-h", "--name=login-check"]).stdout == ""
    stores.configure(AUTH_FILE, auths(registry.host))
    variables = cluster.run(["salloc", option, "env"]).stdout
    assert "SLURM_BROLGA_REQUEST" in variables
    assert PASSWORD not in variables and encoded() not in variables


def test_an_image_in_podmans_storage_runs_on_other_nodes(stores):
    cluster = stores.cluster
    shutil.chown(stores.home, "alice")
    alice = {"user": "alice", "node": WORKSTATION, "env": {"HOME": "/home/alice"}}
    busybox_saying(cluster, "built here\n").write_layout(cluster.dir / "built")
    made = cluster.run(["podman", "pull", "-q", "oci:built"], **alice).stdout.strip()
    cluster.callback(cluster.run, ["podman", "rmi", "-f", made], **alice)
    cluster.run(["podman", "tag", made, "mine:dev"], **alice)
    step = cluster.run(srun(cluster, "containers-storage:mine:dev", "-N2"), **alice)
    assert step.stdout == "built here\n" * 2


def test_import_at_submission_for_nodes_with_no_network(stores):
    cluster, proxy = stores.cluster, stores.proxy()
    cluster.site("images.import_at_submission = true")
    name = stores.behind(proxy, busybox_saying(cluster, "carried in"))
    job = cluster.submit("cat /says", "--hold", f"--environment={cluster.edf(image=name)}")
    proxy.close()
    assert "may still be queued" in stores.brolga("gc", "--max-size=0").stdout
    cluster.run(["scontrol", "release", job])
    assert cluster.wait(job).output.endswith("carried in")


def test_srun_pins_its_image_only_until_it_starts(stores):
    cluster = stores.cluster
    name = cluster.push(busybox_saying(cluster, "ran"))
    stores.brolga("pull", name)
    waiting = cluster.start(srun(cluster, name, "--hold", "--job-name=pinned"))
    listing = ["squeue", "-h", "-o%i", "--name=pinned"]
    wait_until(lambda: cluster.run(listing).stdout, "the job to be queued")
    assert cluster.run(srun(cluster, name)).stdout == "ran"
    wait_until(lambda: not stores.images()[0]["running"], "the other job's end")
    assert "may still be queued" in stores.brolga("rmi", name).stdout
    cluster.run(["scontrol", "release", cluster.run(listing).stdout.strip()])
    assert waiting.communicate()[0] == "ran"
    wait_until(lambda: not stores.images()[0]["running"], "the job's end")
    stores.brolga("gc")
    assert stores.images() == []


@pytest.mark.parametrize("store", ["void", "/proc/cannot/be/made"])
def test_a_throwaway_copy_leaves_nothing(stores, store):
    cluster = stores.cluster
    name = cluster.push(busybox_saying(cluster, "fleeting"))
    step = cluster.run(srun(cluster, name), env={"EDF_IMAGESTORE": store})
    assert step.stdout == "fleeting" and ("this launch alone" in step.stderr) == (store != "void")
    assert [path for path in stores.files(stores.home) if path.parent.name != "history"] == []
    cluster.assert_clean()


def test_a_sif_runs_from_the_store_with_its_environment(stores):
    file = sif_file(stores.cluster)
    stores.brolga("pull", file, "--name", "from-apptainer")
    file.unlink()
    step = stores.cluster.run(srun(stores.cluster, "from-apptainer", command="echo $WHO"))
    assert step.stdout == "the image\n"


@pytest.mark.slow
def test_a_large_import_in_a_small_job(stores):
    """2 GiB through one CPU, with a twentieth of that as the limit on the importer's memory."""
    cluster = stores.cluster
    layers = []
    for number in range(8):
        made = oci.layer({f"{number}-{n}": noise(32 << 20, (number, n)) for n in range(8)}, "plain")
        file = cluster.dir / f"layer{number}"
        file.write_bytes(made.blob.content)
        cluster.callback(file.unlink)
        layers.append(oci.Layer(oci.Blob(oci.LAYER, file, made.diff_id), made.diff_id))
    name = cluster.push(oci.Image(layers))
    measure = ("import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
               "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)")
    step = cluster.run(["srun", "-c1", "taskset", "-c", "0", "python3", "-c", measure, "brolga",
                        "pull", name], env={"TMPDIR": "/proc"}, timeout=600)
    assert int(step.stdout.split()[-1]) < 100 << 10
    assert stores.inspect(name)["size"] > 2 << 30
    stores.brolga("rmi", name)


def gibibyte_layer(file, number):
    """Sixteen files that differ, compress well and have no holes. It is never all in memory."""
    digest = hashlib.sha256()
    with open(file, "wb") as output, subprocess.Popen(["zstd", "-1"], stdin=subprocess.PIPE,
                                                      stdout=output) as zstd:
        for member in range(16):
            header = tarfile.TarInfo(f"{number}-{member}")
            header.size = 64 << 20
            for part in [header.tobuf(), *[noise(1024, header.name) * 1024] * 64]:
                digest.update(part)
                zstd.stdin.write(part)
    return oci.Layer(oci.Blob(f"{oci.LAYER}+zstd", file), f"sha256:{digest.hexdigest()}")


@pytest.mark.slow
def test_ten_gibibytes_under_a_memory_limit(stores):
    cluster = stores.cluster
    if "proctrack/cgroup" not in cluster.run(["scontrol", "show", "config"]).stdout:
        pytest.skip("needs memory limits: ./dev cluster up --cgroups")
    small = ["-c1", "--mem=1G"]
    greedy = cluster.run(["srun", *small, "dd", "if=/dev/zero", "of=/dev/null", "bs=1500M",
                          "count=1"], check=False)
    assert "Out Of Memory" in greedy.stderr
    image = cluster.load_image("busybox")
    for number in range(10):
        image = image.extend(gibibyte_layer(cluster.dir / f"layer{number}", number))
    step = cluster.run(srun(cluster, cluster.push(image), *small,
                            command="ls /?-* | wc -l; sha256sum /9-15"), timeout=600)
    last = hashlib.sha256(noise(1024, "9-15") * (64 << 10)).hexdigest()
    assert step.stdout.split() == ["160", last, "/9-15"]


def test_a_job_takes_the_digest_that_images_shows(stores):
    cluster = stores.cluster
    image = busybox_saying(cluster, "by digest")
    stores.brolga("pull", cluster.push(image))
    shown = stores.brolga("images").stdout.splitlines()[1].split()[1]
    for word in (shown, f"sha256:{shown}", shown[:6]):
        step = cluster.run(["srun", f"--container-image={word}", "cat", "/says"])
        assert step.stdout == "by digest"
    absent = cluster.run(["srun", f"--container-image={'0' * 12}", "true"], check=False)
    assert absent.returncode != 0 and "no store has an image whose digest" in absent.stderr
    stores.brolga("pull", cluster.push(busybox_saying(cluster, "by name"), "2"), "--name", shown)
    assert cluster.run(["srun", f"--container-image={shown}", "cat", "/says"]).stdout == "by name"


@pytest.mark.parametrize("variable", ["SCRATCH", "EDF_IMAGESTORE"])
def test_export_none_does_not_hide_the_store(stores, variable):
    cluster = stores.cluster
    cluster.env.update({"EDF_IMAGESTORE": None, variable: cluster.mkdir("elsewhere")})
    for name in ("outer", "inner"):
        stores.brolga("pull", cluster.push(busybox_saying(cluster, name), name), "--name", name)
    job = cluster.sbatch("cat /says; srun --container-image=inner /bin/cat /says", "--export=NONE",
                         "--container-image=outer")
    assert job.output == "outerinner"
    job = cluster.sbatch("srun --container-image=inner /bin/cat /says", "--export=NONE")
    assert job.output == "inner"

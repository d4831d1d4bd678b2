"""What is checked, and what is fixed, before a job is queued."""

import socket

import pytest

from tests.support import oci

from .steps import busybox


def refused(cluster, *options, **how):
    result = cluster.run(["sbatch", *options, "--wrap=true"], check=False, **how)
    assert result.returncode != 0
    assert cluster.run(["squeue", "--noheader"]).stdout == ""
    return result.stderr


def test_a_bad_edf_is_refused(cluster):
    edf = cluster.edf('imgae = "busybox"\n')
    message = refused(cluster, f"--environment={edf}")
    assert f"{edf}:1" in message and '"image"' in message


@pytest.mark.parametrize("image", ["localhost:5000/absent:1", "/scratch/absent.sqsh"])
def test_a_missing_image_is_refused_unless_the_job_has_a_dependency(cluster, image):
    option = f"--environment={cluster.edf(image=image)}"
    assert "absent" in refused(cluster, option)
    earlier = cluster.submit("true", "--hold")
    queued = cluster.run(["sbatch", f"--dependency=afterok:{earlier}", option, "--wrap=true"])
    assert "warning:" in queued.stderr and "Submitted" in queued.stdout


def test_a_dependency_may_be_in_the_script(cluster):
    earlier = cluster.submit("true", "--hold")
    edf = cluster.edf(image="localhost:5000/absent:1")
    script = f"#!/bin/sh\n#SBATCH --dependency=afterok:{earlier}\n#SBATCH --environment={edf}\n"
    assert "warning:" in cluster.run(["sbatch", cluster.write("job.sh", script)]).stderr


def test_a_silent_registry_is_a_warning(cluster):
    cluster.site("[timeouts]\nregistry = 1\n")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        edf = cluster.edf(image=f"localhost:{silent.getsockname()[1]}/app")
        queued = cluster.run(["sbatch", "--hold", f"--environment={edf}", "--wrap=true"],
                             timeout=20)
    assert "warning: cannot check the image" in queued.stderr


def test_a_job_runs_the_edf_and_digest_that_were_submitted(cluster):
    def publish(version):
        return cluster.push(cluster.load_image("busybox").extend(oci.layer({"version": version})))

    image = publish("old\n")
    job = cluster.submit("cat /version; echo $A $BROLGA_IMAGE $BROLGA_IMAGE_DIGEST", "--hold",
                         busybox(cluster, image=image, env={"A": "old"}))
    publish("new\n")
    cluster.run(["brolga", "pull", image])
    busybox(cluster, image=image, env={"A": "new"})
    cluster.run(["scontrol", "release", job])
    version, variable, name, digest = cluster.wait(job).output.split()[-4:]
    assert (version, variable, name) == ("old", "old", image)
    pinned = busybox(cluster, image=f"{image}@{digest}")
    assert cluster.run(["srun", pinned, "cat", "/version"]).stdout == "old\n"
    assert cluster.run(["srun", busybox(cluster, image=image), "cat", "/version"]).stdout == "new\n"


def test_import_at_submission_spares_the_nodes_the_registry(cluster):
    cluster.site("[images]\nimport_at_submission = true\n")
    image = cluster.push(cluster.load_image("busybox").extend(oci.layer({"mark": "here\n"})))
    job = cluster.submit("cat /mark", "--hold", busybox(cluster, image=image))
    before = cluster.registry_requests()
    cluster.run(["scontrol", "release", job])
    assert cluster.wait(job).output == "here\n"
    assert cluster.registry_requests() == before

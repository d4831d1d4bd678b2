"""Nodes whose processor need not be the login machine's, as `./dev versions aarch64` has them."""

import hashlib
from pathlib import Path

import pytest

from tests.support import oci

from ..reading import reports
from ..sandbox.layout import REGISTRY
from ..sandbox.vm import guests
from ..sandbox.vm.emulator import ARCHITECTURES
from ..stores import noise
from .nodes import MB, assert_sound

pytestmark = pytest.mark.vm("6.1", "6.12")


def test_nodes_run_and_save_the_image_that_an_index_has_for_them(cluster, stores):
    settings, ballast = guests.settings(), noise(5 * MB)
    shell = oci.layer({"bin/busybox": oci.program(Path(settings.disk, "busybox")),
                       "ballast": ballast})
    name = f"{REGISTRY}/architectures:latest"
    oci.push_index(name, [
        oci.Image([*cluster.load_image("busybox").layers, shell, oci.layer({"says": each})], each)
        for each in ARCHITECTURES])
    edf = cluster.edf(image=name, annotations={"com.sarus.perfmon": "true"})
    script = "echo $(uname -m) $(cat /says) $(md5sum < /ballast)"
    line = (f"{ARCHITECTURES[settings.architecture].machine} {settings.architecture} "
            f"{hashlib.md5(ballast).hexdigest()} -\n")

    saved = cluster.dir / "saved.sqsh"
    first = cluster.run(["srun", "-wnode1", f"--environment={edf}", f"--container-save={saved}",
                         "sh", "-c", f"{script} | tee /written"])
    assert first.stdout == line and reports(first.stderr)
    both = cluster.run(["srun", "-N2", f"--environment={edf}", "sh", "-c", script])
    assert both.stdout == line * 2
    again = cluster.run(["srun", "-wnode2", f"--container-image={saved}", "cat", "/written"])
    assert again.stdout == line
    assert_sound(stores)

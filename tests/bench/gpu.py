"""What a GPU adds to a step's start, on NVIDIA's real driver and an image laid out as NGC's are."""

import re
import statistics
from contextlib import contextmanager
from typing import Iterator, Optional

from tests.cluster.gpu_site import CDI_FILE, GPU_STEP, GpuSite, real_parts

from . import peers
from .harness import Bench, Contender
from .startup_peers import step

PLAIN, OWN = "No GPU", "With no CDI file"
CDI_ALONE, CDI = "Through CDI, less NVIDIA's hooks", "Through CDI"


def run(bench: Bench) -> None:
    site = GpuSite(bench, real_parts())
    site.install_driver(550)
    site.devices("/dev/infiniband/uverbs0")
    image = site.gpu_image("ngc")
    files: dict[str, Optional[str]] = {PLAIN: None, OWN: None}
    try:
        site.generate_cdi(peers.locate("nvidia-container-toolkit", "bin/nvidia-cdi-hook").parent)
        whole = CDI_FILE.read_text()
        files |= {CDI_ALONE: re.sub(r"(?m)^( +)hooks:\n(\1[ -].*\n)+", "", whole), CDI: whole}
    except peers.Missing as missing:
        bench.note(f"Left out: {missing}.")

    def start_up(name: str, cpus: int) -> Contender:
        @contextmanager
        def described() -> Iterator[None]:
            CDI_FILE.unlink(missing_ok=True)
            if text := files[name]:
                CDI_FILE.write_text(text)
            yield
        switches = {"nvidia.enabled": "false"} if name == PLAIN else {"nccl.enabled": "true"}
        edf = bench.edf(name=f"{name == PLAIN}.toml", image=image, annotations=switches)
        return step(bench, [f"--environment={edf}", f"-c{cpus}"], described, env=GPU_STEP)

    # With a second CPU, Brolga reads the driver and the image while Podman loads.
    for cpus, where in (2, "on two CPUs"), (1, "on one CPU"):
        report(bench, where, {name: start_up(name, cpus) for name in files})


def report(bench: Bench, where: str, contenders: dict[str, Contender]) -> None:
    results = bench.compare(f"Running `true` {where}, warm", contenders, repetitions=40, warm_up=2)

    def added_ms(name: str, to: str) -> float:
        return 1000 * statistics.median(on.seconds - off.seconds for on, off in zip(
            results[name].samples, results[to].samples))

    bench.figure(f"The driver and NCCL's network add {where}, with no CDI file",
                 added_ms(OWN, PLAIN), " ms", at_most=25)
    if CDI in results:
        bench.figure(f"Through CDI they add {where}, beyond NVIDIA's hooks",
                     added_ms(CDI_ALONE, PLAIN), " ms", at_most=25)
        bench.figure(f"NVIDIA's hooks add {where}", added_ms(CDI, CDI_ALONE), " ms")

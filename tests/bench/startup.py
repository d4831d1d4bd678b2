"""The warm start of a container step, beside a bare srun and a bare Podman."""

import statistics
import sys
from pathlib import Path

from tests.cluster.sandbox.layout import USERS, WORKSTATION

from .harness import Bench, Contender, Sample

BROLGA = "srun --environment"
SRUN = "srun"
STOCK = "podman run --rm"
TUNED = "podman run --rootfs, as Brolga calls it"
STARTED = "running at s"


def run(bench: Bench) -> None:
    image = bench.image("busybox")
    edf = bench.edf(image=image)
    root = bench.mkdir("root")
    bench.run(["tar", "-xzf", bench.load_image("busybox").layers[0].blob.content, "-C", root])

    def step(*options: str) -> Contender:
        def contender() -> Sample:
            bench.wait_for_idle()
            # srun's memory and CPU time say nothing about the step's.
            return Sample(bench.measure(["srun", *options, "true"]).seconds)
        return contender

    def tuned_podman() -> Sample:
        uid = USERS["bob"].uid
        script = Path(__file__).with_name("bare_podman.py")
        timed = bench.run(["unshare", "-Urm", sys.executable, script, root, uid, uid], node="node1")
        running, ended = map(float, timed.stdout.split())
        return Sample(ended, extra={STARTED: running})

    results = bench.compare("Running `true` in busybox, warm", {
        BROLGA: step(f"--environment={edf}"),
        SRUN: step(),
        "brolga run": bench.command(["brolga", "run", edf, "--", "true"], node="node1"),
        STOCK: bench.command(["podman", "run", "--rm", image, "true"], user="alice",
                             node=WORKSTATION),
        TUNED: tuned_podman,
    }, repetitions=30, warm_up=2)

    added = results[BROLGA].median - results[SRUN].median
    bench.figure("A container adds to srun", added * 1000, " ms")
    bench.note("Brolga's share is that, less Podman's time. Brolga does not wait for Podman to "
               "clean up, so the share can be negative; the last figure allows for that.")
    until_running = statistics.median(each.extra[STARTED] for each in results[TUNED].samples)
    for name, podman in ((STOCK, results[STOCK].median), (TUNED, results[TUNED].median),
                         ("that Podman's start alone", until_running)):
        bench.figure(f"Brolga's share over {name}", (added - podman) / podman, "x", at_most=0.25)

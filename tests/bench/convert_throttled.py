"""Importing one layer of 2 GB, from a server that holds each connection to 40 MB/s."""

import os
import shutil
from pathlib import Path

from tests.cluster.harness import Argv
from tests.cluster.sandbox.layout import REGISTRY
from tests.support.throttle import Throttle

from . import import_images, peers
from .harness import Bench, Contender, Sample
from .importing import AS_ALICE, OURS

RATE = 40e6


def run(bench: Bench) -> None:
    image = import_images.one_large_layer(bench.dir)
    reference, blob = bench.push(image), image.layers[0].blob
    server = Throttle(REGISTRY, blob, RATE)
    bench.callback(server.close)
    throttled, work = reference.replace(REGISTRY, server.host), bench.dir / "work"
    bench.note(f"One gzip layer of {blob.size / 1e6:.0f} MB: nine tenths are random bytes, as a "
               "model's weights nearly are, and the rest is libraries. The server shares the CPUs.")

    def measure(argv: Argv, *also_remove: Path) -> Sample:
        bench.mkdir(work.name, "alice")
        server.seen.clear()
        os.sync()
        try:
            sample = bench.measure(argv, **AS_ALICE)
        finally:
            for path in (work, *also_remove):
                shutil.rmtree(path, ignore_errors=True)
        sample.extra |= {"requests": len(server.downloads), "connections": server.connections}
        return sample

    contenders: dict[str, Contender] = {
        OURS: lambda: measure(["brolga", "pull", "--store", work / "store", throttled]),
        "podman pull": lambda: measure([
            "podman", f"--root={work}/storage", f"--runroot=/tmp/{os.getpid()}", "pull", "--quiet",
            "--tls-verify=false", throttled])}
    if enroot := peers.find(bench, peers.Enroot):
        command = [str(word).replace(REGISTRY, server.host)
                   for word in enroot.import_command(reference, work / "image.sqsh")]
        cache = enroot.cache
        contenders["enroot import"] = lambda: measure(command, cache)
    results = bench.compare("One 2 GB layer at 40 MB/s a connection", contenders, 3, warm_up=0)
    ours = results[OURS].median
    for peer in list(contenders)[1:]:
        bench.figure(f"Brolga against {peer}", results[peer].median / ours, "x", at_least=5)
    bench.figure("Brolga against one connection's download alone", blob.size / RATE / ours, "x")
    bench.chart("One 2 GB layer, at 40 MB/s for each connection", results)

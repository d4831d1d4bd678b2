"""A quarter of the Pynamic-like load on many nodes, from cold, after one earlier run on one node.

It needs a sandbox of its own: BROLGA_SANDBOX=wide BROLGA_SANDBOX_NODES=32 ./dev bench wide
"""

from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import median
from typing import Any, Callable, ContextManager

from tests.cluster.harness import Argv
from tests.cluster.sandbox.layout import NODES

from . import peers
from .harness import Bench, Contender, Result, Sample
from .readers import ENROOT, QUARTER, Forms
from .scale import controller_messages
from .slow_filesystem import slowed

WIDTHS = (2, 8, 32)
PROJECTED = (1_000, 10_000)
SHARED_MB_PER_SECOND = 50
OURS = "Brolga"
MEGABYTES, OPERATIONS, BROADCASTS = "MB in all", "operations in all", "sbcasts"
FURTHER_MOST = "most of a further node"


def cold(bench: Bench, directory: Path, nodes: int, arguments: Argv, outputs: set[str],
         setting: Callable[[], ContextManager[object]] = nullcontext, bandwidth: int = 0,
         **how: Any) -> Contender:
    """Each node has a view of `directory` of its own, with empty caches."""
    def contender() -> Sample:
        with ExitStack() as stack:
            stack.enter_context(setting())
            meters = [stack.enter_context(slowed(bench, directory, node, 1, bandwidth))
                      for node in NODES[:nodes]]
            before = controller_messages()
            sample = bench.measure(["srun", f"--nodelist={','.join(NODES[:nodes])}", *arguments,
                                    *QUARTER], **how)
            bench.wait_for_idle()
            counts = [meter.take() for meter in meters]
        assert sample.stdout.count("\n") == nodes
        outputs.update(sample.stdout.splitlines())
        return Sample(sample.seconds, extra={
            MEGABYTES: sum(each.bytes_read for each in counts) / 1e6,
            OPERATIONS: sum(each.total for each in counts),
            FURTHER_MOST: max((each.total for each in counts[1:]), default=0),
            BROADCASTS: (controller_messages() - before)["REQUEST_JOB_SBCAST_CRED"]})
    return contender


def typical(result: Result, column: str) -> float:
    return median(sample.extra[column] for sample in result.samples)


def run(bench: Bench) -> None:
    if len(NODES) < max(WIDTHS):
        bench.note(f"Left out: {__doc__.splitlines()[-1]}")
        return
    forms = Forms(bench, "pynamic")
    pyxis = peers.find(bench, peers.Pyxis)
    outputs: set[str] = set()
    bench.run(["srun", forms.option(), *QUARTER], env=forms.variables)

    def contenders(nodes: int, bandwidth: int = 0) -> dict[str, Contender]:
        notes = {"com.brolga.broadcast": "true"} if nodes == 2 else {}
        found = {OURS: cold(bench, forms.store, nodes, [forms.option(annotations=notes)], outputs,
                            bandwidth=bandwidth, env=forms.variables)}
        if pyxis:
            load = pyxis.loaded
            found[ENROOT] = cold(bench, forms.enroot_file.parent, nodes,
                                 [f"--container-image={forms.enroot_file}"], outputs,
                                 lambda: load(squashfuse=True), bandwidth, env=pyxis.enroot.FASTEST)
        return found

    bench.note("All nodes share this machine's CPUs, so times grow with their number. Two nodes "
               "get a broadcast only because an annotation asks for one.")
    counted = {nodes: bench.compare(f"On {nodes} nodes", contenders(nodes), 3, warm_up=0)
               for nodes in (1, *WIDTHS)}
    one, widest = counted[1][OURS], counted[max(WIDTHS)]
    bench.figure("Bytes on 32 nodes, over one node's",
                 typical(widest[OURS], MEGABYTES) / typical(one, MEGABYTES), "x", at_most=1.5)
    bench.figure("The most operations of a further node",
                 max(sample.extra[FURTHER_MOST] for sample in widest[OURS].samples), at_most=40)
    bench.chart("Read from the store by 32 nodes",
                {name: typical(result, MEGABYTES) for name, result in widest.items()}, "MB")

    def line(name: str, column: str) -> dict[str, float]:
        """Goes on from 32 nodes with the slope between 8 and 32."""
        _, middle, high = (typical(counted[nodes][name], column) for nodes in WIDTHS)
        slope = (high - middle) / (WIDTHS[2] - WIDTHS[1])
        return {"each further": slope,
                **{f"{nodes:,} nodes": high + slope * (nodes - WIDTHS[2]) for nodes in PROJECTED}}

    bench.table("Worked out", {f"{name}: {column}": line(name, column) for name in widest
                               for column in (MEGABYTES, OPERATIONS)})

    title = f"On 8 nodes that share {SHARED_MB_PER_SECOND} MB/s"
    capped = bench.compare(title, contenders(8, SHARED_MB_PER_SECOND), 3, warm_up=0)
    bench.chart(title, capped)
    if ENROOT in capped:
        bench.figure("Speed-up over Enroot", capped[ENROOT].median / capped[OURS].median, "x",
                     at_least=4)
    assert len(outputs) == 1, outputs

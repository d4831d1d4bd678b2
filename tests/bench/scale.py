"""What a launch asks of shared services, counted on one node and on two, and worked out for more.

The second node's cost is taken to be that of every further one.
"""

import re
import shutil
import subprocess
import uuid
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Optional

from tests.cluster.sandbox.layout import LOGIN, NODES
from tests.cluster.sandbox.linux import wait_until

from .harness import Bench
from .slow_filesystem import Counts, slowed

SIZES = (1_000, 10_000)
CHANGES = {"create", "link", "mkdir", "remove", "rename", "setattr", "write"}
LOOKS, CHANGED, READS = "store: look-ups and opens", "store: changes", "store: reads"
MEGABYTES, REGISTRY, CONTROLLER = "store: MB read", "registry: requests", "slurmctld: messages"
# Two nodes behave as those of a wide step do.
WIDE = {"BROLGA_WIDE_STEP_NODES": 1}

Costs = dict[str, float]


def controller_messages() -> Counter[str]:
    """By kind, less those of the benchmark itself and of Slurm's heartbeat."""
    shown = subprocess.run(["sdiag"], check=True, capture_output=True, text=True).stdout
    counts = re.findall(r"^\s+([A-Z_]+)\s+\(\s*\d+\) count:(\d+)", shown, re.MULTILINE)
    return Counter({kind: int(count) for kind, count in counts
                    if kind not in ("REQUEST_STATS_INFO", "MESSAGE_NODE_REGISTRATION_STATUS")})


def store_costs(counts: Counts) -> Costs:
    changes, reads = sum(counts.operations[kind] for kind in CHANGES), counts.operations["read"]
    return {LOOKS: counts.total - changes - reads, CHANGED: changes, READS: reads,
            MEGABYTES: counts.bytes_read / 1e6}


def count(bench: Bench, nodes: int, script: str, filled: Optional[Path]) -> tuple[Costs, Costs]:
    """What a job costs in all, and the store's share of the node that wrote least.

    The store is empty, or a copy of `filled`. Each machine has its own cold view of it.
    """
    store = bench.mkdir(uuid.uuid4().hex)
    if filled:
        bench.run(["cp", "-a", f"{filled}/.", store])
    with ExitStack() as stack:
        # The login node's is last, or the nodes would look through it.
        meters = [stack.enter_context(slowed(bench, store, machine))
                  for machine in (*NODES[:nodes], LOGIN)]
        for meter in meters:
            meter.take()
        requests, before = len(bench.registry_requests()), controller_messages()
        bench.run(["salloc", f"--nodelist={','.join(NODES[:nodes])}", "sh", "-ec", script],
                  env={"EDF_IMAGESTORE": store, **WIDE})
        # Asking about the job would add to the count.
        wait_until(lambda: (controller_messages() - before)["MESSAGE_EPILOG_COMPLETE"] >= nodes
                   and not bench.processes(), "the job's end")
        messages = controller_messages() - before
        machines = [store_costs(meter.take()) for meter in meters]
    shutil.rmtree(store)
    total = {name: sum(each[name] for each in machines) for name in machines[0]}
    total |= {REGISTRY: len(bench.registry_requests()) - requests, CONTROLLER: messages.total()}
    return total, min(machines[:nodes], key=lambda costs: costs[CHANGED])


def report(bench: Bench, title: str, script: str, filled: Optional[Path] = None) -> Costs:
    """Returns what each further node costs."""
    (one, _), (two, further) = (count(bench, nodes, script, filled) for nodes in (1, 2))
    further |= {name: two[name] - one[name] for name in (REGISTRY, CONTROLLER)}
    bench.table(title, {
        name: {"1 node": one[name], "2 nodes": two[name], "each further": further[name],
               **{f"{size:,} nodes": two[name] + (size - 2) * further[name] for size in SIZES}}
        for name in one if one[name] or two[name]})
    return further


def run(bench: Bench) -> None:
    bench.slurm_conf(Epilog="/bin/true")  # with which every node reports a job's end, as at sites
    bench.env["SLOW_SEES_NEW_NAMES"] = 1
    bench.note("Two figures are too high for many nodes: Slurm gathers the reports of a step's end "
               "in a tree, and nodes that wait for an import look less often the more they are.")
    image, filled = bench.image("mpi"), bench.mkdir("filled")
    bench.run(["brolga", "pull", "--store", filled, image])
    for mark in filled.glob("*/use/*"):
        mark.unlink()
    step = f"srun --environment={bench.edf(image=image)}"
    named = "--environment-name=kept true"

    report(bench, "No container", "srun true")
    further = {title: report(bench, title, script, store) for title, script, store in (
        ("A stored image", f"{step} true", filled),
        ("The first import", f"{step} true", None),
        ("A named container", f"{step} {named}", filled),
        ("The same, and a further step", f"{step} {named}; srun {named}", filled))}
    for title, costs in further.items():
        bench.figure(f"{title}: a further node's changes to the store", costs[CHANGED], at_most=0)
        bench.figure(f"{title}: its requests to the registry", costs[REGISTRY], at_most=0)
    bench.chart("What each further node asks of the store's filesystem",
                {f"Brolga: {title.lower()}": costs[LOOKS] + costs[CHANGED] + costs[READS]
                 for title, costs in further.items()}, "operations")

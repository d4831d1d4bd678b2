"""What one launch asks of shared services, counted on one node and on two, and worked out for more.

The second node's cost is taken to be that of every further one.
"""

import re
import subprocess
import time
import uuid
from collections import Counter
from contextlib import ExitStack
from typing import Callable

from tests.cluster.harness import wait_until
from tests.cluster.sandbox.layout import LOGIN, NODES

from .harness import Bench
from .slow_filesystem import slowed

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


def count(bench: Bench, nodes: int, script: str, stored_image: str = "") -> Costs:
    """Of a job that runs the script. Each machine has its own cold view of the store."""
    store = bench.mkdir(uuid.uuid4().hex)
    variables = {"EDF_IMAGESTORE": store, **WIDE}
    if stored_image:
        bench.run(["brolga", "pull", stored_image], env=variables)
    with ExitStack() as stack:
        # The login node's is last, or the nodes would look through it.
        meters = [stack.enter_context(slowed(bench, store, machine))
                  for machine in (*NODES[:nodes], LOGIN)]
        for meter in meters:
            meter.take()
        requests, before = len(bench.registry_requests()), controller_messages()
        bench.run(["salloc", f"--nodelist={','.join(NODES[:nodes])}", "sh", "-ec", script],
                  env=variables)
        # Asking Slurm would add to the count. A node reports the job's end within a second.
        wait_until(lambda: not bench.processes(), "the job's end")
        time.sleep(1.1)
        messages = controller_messages() - before
        counts = [meter.take() for meter in meters]
    operations: Counter[str] = sum((each.operations for each in counts), Counter())
    changes = sum(operations[kind] for kind in CHANGES)
    bench.report.setdefault("counts", []).append(
        {"script": script, "nodes": nodes, "stored": bool(stored_image), "slurmctld": messages,
         "store": [each.operations for each in counts]})
    return {LOOKS: operations.total() - changes - operations["read"], CHANGED: changes,
            READS: operations["read"], MEGABYTES: sum(each.bytes_read for each in counts) / 1e6,
            REGISTRY: len(bench.registry_requests()) - requests, CONTROLLER: messages.total()}


def report(bench: Bench, title: str, costs_on: Callable[[int], Costs]) -> Costs:
    """Returns what each further node costs."""
    one, two = costs_on(1), costs_on(2)
    further = {name: max(two[name] - one[name], 0) for name in one}
    bench.table(title, {
        name: {"1 node": one[name], "2 nodes": two[name],
               **{f"{size:,} nodes": two[name] + (size - 2) * further[name] for size in SIZES}}
        for name in one if one[name] or two[name]})
    return further


def run(bench: Bench) -> None:
    bench.env["SLOW_SEES_NEW_NAMES"] = 1
    bench.note("Missing names are looked up every time. The sandbox has no epilog; with one, every "
               "job costs slurmctld the message from each node that a named container costs here. "
               "Slurm gathers the nodes' reports of a step's end in a tree, and nodes that wait "
               "for an import look less often the more they are, so those figures are too high.")
    image = bench.image("mpi")
    step = f"srun --environment={bench.edf(image=image)}"
    named = "--environment-name=kept true"
    report(bench, "No container", lambda nodes: count(bench, nodes, "srun true"))
    further = {title: report(bench, title, lambda nodes: count(bench, nodes, script, stored))
               for title, script, stored in (
                   ("A stored image", f"{step} true", image),
                   ("The first import", f"{step} true", ""),
                   ("A named container", f"{step} {named}", image),
                   ("The same, and a further step", f"{step} {named}; srun {named}", image))}
    for title, costs in further.items():
        bench.figure(f"{title}: a further node's changes to the store", costs[CHANGED], at_most=0)
        bench.figure(f"{title}: its requests to the registry", costs[REGISTRY], at_most=0)
    bench.chart("What each further node asks of the store's filesystem",
                {f"Brolga: {title.lower()}": costs[LOOKS] + costs[CHANGED] + costs[READS]
                 for title, costs in further.items()}, "operations")

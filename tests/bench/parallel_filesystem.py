"""What the Pynamic-like load costs a filesystem that takes 1 ms for each operation, from cold."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Sequence

from tests.cluster.harness import Argv
from tests.cluster.sandbox.layout import NODES, WORKSTATION
from tests.support import oci

from . import peers
from .harness import Bench, Contender, Sample
from .readers import PYNAMIC, Forms
from .slow_filesystem import slowed

# With more than a page of their paths, Podman cannot mount layers from an additional store.
LAYERS = 30
ALL, METADATA = "operations", "on metadata"
OURS, TREE = "Brolga, 4 tasks", "Unpacked tree, 4 tasks"
PODMAN = ["podman", "--storage-driver=overlay"]
AS_ALICE: dict[str, Any] = {"user": "alice", "node": WORKSTATION}


def run(bench: Bench) -> None:
    forms = Forms(bench, "pynamic")
    base = bench.load_image("pynamic")
    deep = bench.push(base.extend(*(oci.layer({f"opt/pynamic/note{number}": ""})
                                    for number in range(len(base.layers), LAYERS))))
    bench.run(["brolga", "pull", deep], env=forms.variables, timeout=900)
    storage = bench.mkdir("podman", "alice")
    own_storage = bench.mkdir("containers", "alice")
    for reference in (forms.reference, deep):
        bench.run([*PODMAN, f"--root={storage}", "--runroot=/tmp/filling", "pull", "--quiet",
                   reference], timeout=900, **AS_ALICE)
    outputs: set[str] = set()

    def counted(directory: Path, argv: Argv, machines: Sequence[str] = ("node1",),
                **how: Any) -> Contender:
        def contender() -> Sample:
            with ExitStack() as mounts:
                meters = [mounts.enter_context(slowed(bench, directory, machine))
                          for machine in machines]
                sample = bench.measure(argv, **how)
                bench.wait_for_idle()
                busiest = max((meter.take() for meter in meters), key=lambda each: each.total)
            outputs.update(sample.stdout.splitlines())
            return Sample(sample.seconds, extra={ALL: busiest.total, METADATA: busiest.metadata,
                                                 "MB read": busiest.bytes_read / 1e6})
        return contender

    def step(tasks: int, *rest: object, nodes: Sequence[str] = ("node1",)) -> Argv:
        return ["srun", f"-w{','.join(nodes)}", f"--ntasks-per-node={tasks}", *rest, *PYNAMIC]

    def ours(tasks: int, image: str, nodes: Sequence[str] = ("node1",)) -> Contender:
        return counted(forms.store, step(tasks, forms.option(image), nodes=nodes), nodes,
                       env=forms.variables)

    def podman(image: str) -> Contender:
        return counted(storage, [
            *PODMAN, f"--root={own_storage}", "--runroot=/tmp/running",
            f"--storage-opt=additionalimagestore={storage}", "run", "--rm", "--pull=never", image,
            "sh", "-c", 'for rank in 1 2 3 4; do "$@" & done; wait', "-", *PYNAMIC],
            [WORKSTATION], **AS_ALICE)

    contenders = {
        "Brolga, 1 task": ours(1, forms.reference),
        OURS: ours(4, forms.reference),
        f"{OURS}, {LAYERS} layers": ours(4, deep),
        f"{OURS} on each of 2 nodes": ours(4, forms.reference, NODES),
        "Unpacked tree, 1 task": counted(forms.tree, step(1, *forms.on_local_disk())),
        TREE: counted(forms.tree, step(4, *forms.on_local_disk())),
        f"Podman, 4 tasks, {len(base.layers)} layers": podman(forms.reference),
        f"Podman, 4 tasks, {LAYERS} layers": podman(deep),
    }
    if pyxis := peers.find(bench, peers.Pyxis):
        file, load = forms.enroot_file, pyxis.loaded

        def enroot() -> Sample:
            with load(squashfuse=True):
                return counted(file.parent, step(4, f"--container-image={file}"))()
        contenders["Enroot with squashfuse, 4 tasks"] = enroot

    bench.note("Counts are for one node. Its client caches names, missing names, attributes and "
               "data, and reads up to 1 MiB at a time; each open and close is an operation.")
    results = bench.compare("495 compiled modules, cold", contenders, repetitions=1, warm_up=0)
    assert len(outputs) == 1, outputs
    counts = {label: result.samples[0].extra for label, result in results.items()}
    bench.chart("Operations on the shared filesystem, for each node",
                {label: each[ALL] for label, each in counts.items()}, "operations")
    for label in (name for name in counts if name == TREE or name.startswith("Podman")):
        bench.figure(f"{label}: operations over Brolga's", counts[label][ALL] / counts[OURS][ALL],
                     "x", at_least=100)
        bench.figure("  on metadata alone", counts[label][METADATA] / counts[OURS][METADATA], "x")
    own = [each[ALL] for label, each in counts.items() if label.startswith("Brolga")]
    bench.figure("Brolga's most over its fewest", max(own) / min(own), "x", at_most=1.1)

"""What a stored image of 1 GB adds to srun, beside Pyxis and Apptainer."""

from contextlib import nullcontext
from typing import Any, Callable, ContextManager

from tests.cluster.harness import Argv

from . import peers
from .harness import Bench, Contender, Sample

TASKS = (1, 4, 64)
BARE = "srun"
OURS = "Brolga"
UNPACKING, MOUNTING, APPTAINER = "Pyxis, defaults", "Pyxis, squashfuse", "apptainer exec"
# Apptainer's fastest to write and to read. With its default, gzip, the pull alone takes minutes.
ZSTD = "-comp zstd -Xcompression-level 1"

Setting = Callable[[], ContextManager[None]]


def step(bench: Bench, words: Argv, setting: Setting = nullcontext, **how: Any) -> Contender:
    """The whole of `srun WORDS true`, as the user waits for it."""
    def contender() -> Sample:
        with setting():
            # srun's memory and CPU time say nothing about the step's.
            sample = Sample(bench.measure(["srun", *words, "true"], **how).seconds)
            if "SLURM_JOB_ID" not in how.get("env", {}):
                bench.wait_for_idle()
        return sample
    return contender


def run(bench: Bench) -> None:
    image = bench.image("science")
    edf = f"--environment={bench.edf(image=image)}"
    personal = {"EDF_IMAGESTORE": bench.mkdir("personal")}
    bench.run(["brolga", "pull", image], env=personal)

    ways: dict[str, tuple[Argv, dict[str, Any]]] = {
        BARE: ([], {}),
        OURS: ([edf, "--pull=never"], {"env": personal}),
    }
    if pyxis := peers.find(bench, peers.Pyxis):
        file = [f"--container-image={pyxis.enroot.image(image, env=peers.IN_MEMORY)}"]
        ways[UNPACKING] = (file, {"setting": pyxis.loaded})
        ways[MOUNTING] = (file, {"setting": lambda: pyxis.loaded(squashfuse=True),
                                 "env": pyxis.enroot.FASTEST})
    if apptainer := peers.find(bench, peers.Apptainer):
        sif = apptainer.image(image, ZSTD, env=peers.IN_MEMORY)
        ways[APPTAINER] = (apptainer.exec_command(sif), {})
    bench.note("Caches are warm. Pyxis unpacks into memory. Apptainer starts once for each task: "
               "its --sharens fails when a task ends before the others have joined.")

    for tasks in TASKS:
        where = f"{tasks} task{'s' * (tasks > 1)} on a node"
        results = bench.compare(f"Running `true`, {where}", {
            name: step(bench, ["-N1", f"-n{tasks}", "--overcommit", *words], **how)
            for name, (words, how) in ways.items()}, warm_up=int(tasks == TASKS[0]))
        bare = results.pop(BARE).median
        added = {name: result.median - bare for name, result in results.items()}
        bench.chart(f"Added to srun, {where}", results, "ms", less=bare)
        bench.figure(f"Brolga, {where}, adds", added[OURS] * 1000, " ms")
        for peer, target in ((UNPACKING, 0.1), (MOUNTING, 1), (APPTAINER, 1)):
            if peer in added:
                bench.figure(f"Brolga, {where}, over {peer}", added[OURS] / added[peer], "x",
                             at_most=target)

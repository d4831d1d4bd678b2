"""What a stored image of 1 GB adds to srun, beside Pyxis and Apptainer."""

from contextlib import contextmanager, nullcontext
from typing import Any, Callable, ContextManager, Iterator

from tests.cluster.harness import Argv
from tests.cluster.sandbox.layout import MOUNT_PLUGIN, PLUGIN

from . import peers
from .harness import Bench, Contender, Sample

TASKS = (1, 4, 64)
BARE = "srun"
PERSONAL, SITE = "Brolga, personal store", "Brolga, site store"
UNPACKING, MOUNTING, APPTAINER = "Pyxis, defaults", "Pyxis, squashfuse", "apptainer exec"
# Apptainer's fastest to write and to read. With its default, gzip, the pull alone takes minutes.
ZSTD = "-comp zstd -Xcompression-level 1"
NO_STORE = {"EDF_IMAGESTORE": "void"}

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


def make_site_store(bench: Bench, image: str) -> Setting:
    """One that the kernel may mount. It is searched only while the setting is in force."""
    bench.dir.chmod(0o1777)
    store = bench.mkdir("site", user="root")
    bench.plugstack(f"required {PLUGIN}\noptional {MOUNT_PLUGIN} {store}\n")
    configuration = bench.site("")

    @contextmanager
    def searched() -> Iterator[None]:
        configuration.write_text(f'images.site_stores = ["{store}"]\n')
        yield
        configuration.write_text("")

    with searched():
        bench.run(["brolga", "pull", "--store", store, image], user="root")
        running = bench.run(["srun", f"--container-image={image}", "--pull=never", "sh", "-c",
                             "cat /proc/[0-9]*/comm; true"], env=NO_STORE).stdout
    bench.note("The site store's image is mounted "
               + ("through FUSE." if "fuse" in running else "by the kernel."))
    return searched


def run(bench: Bench) -> None:
    image = bench.image("science")
    edf = f"--environment={bench.edf(image=image)}"
    personal = {"EDF_IMAGESTORE": bench.mkdir("personal")}
    bench.run(["brolga", "pull", image], env=personal)
    site_store = make_site_store(bench, image)

    ways: dict[str, tuple[Argv, dict[str, Any]]] = {
        BARE: ([], {}),
        PERSONAL: ([edf, "--pull=never"], {"env": personal}),
        SITE: ([edf, "--pull=never"], {"env": NO_STORE, "setting": site_store}),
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
        for ours in (PERSONAL, SITE):
            bench.figure(f"{ours}, {where}, adds", added[ours] * 1000, " ms")
            for peer, target in ((UNPACKING, 0.1), (MOUNTING, 1), (APPTAINER, 1)):
                if peer in added:
                    bench.figure(f"{ours}, {where}, over {peer}", added[ours] / added[peer], "x",
                                 at_most=target)

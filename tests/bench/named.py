"""What a further step in a named container adds to srun, beside Pyxis's --container-name."""

import re

from tests.cluster.steps import appears

from . import peers
from .harness import Bench
from .startup_peers import step

BARE, BROLGA = "srun", "Brolga"
STOPPED, FASTEST = "Pyxis, defaults", "Pyxis, no login shell"
RUNNING = "Pyxis, while another step holds it open"


def run(bench: Bench) -> None:
    image = bench.image("mpi")
    granted = bench.run(["salloc", "--no-shell", "-N1", "-n4"]).stderr
    job = {"SLURM_JOB_ID": re.findall(r"job allocation (\d+)", granted)[0]}
    one = ["-n1", "--overlap"]
    bench.run(["srun", *one, f"--environment={bench.edf(image=image)}", "--environment-name=kept",
               "true"], env=job)
    contenders = {BARE: step(bench, one, env=job),
                  BROLGA: step(bench, [*one, "--environment-name=kept"], env=job)}

    if pyxis := peers.find(bench, peers.Pyxis):
        file = pyxis.enroot.image(image, env=peers.IN_MEMORY)
        first = ["srun", *one, f"--container-image={file}"]
        with pyxis.loaded():
            bench.run([*first, "--container-name=kept", "true"], env=job)
            bench.start([*first, "--container-name=open", f"--container-mounts={bench.dir}:/out",
                         "sh", "-c", "touch /out/open; exec sleep infinity"], env=job)
            appears(bench.dir / "open")
        again = [*one, "--container-name=kept"]
        contenders |= {
            STOPPED: step(bench, again, pyxis.loaded, env=job),
            FASTEST: step(bench, again, pyxis.loaded, env=job | pyxis.enroot.FASTEST),
            RUNNING: step(bench, [*one, "--container-name=open:exec"], pyxis.loaded, env=job)}

    results = bench.compare("Running `true` in a container that the job has named, warm",
                            contenders, repetitions=20, warm_up=2)
    bare = results.pop(BARE).median
    bench.chart("Added to srun by a further step in a named container", results, "ms", less=bare)
    ours = results.pop(BROLGA).median - bare
    bench.figure("Brolga adds", ours * 1000, " ms")
    for name, result in results.items():
        bench.figure(f"Brolga over {name}", ours / (result.median - bare), "x", at_most=1 / 3)

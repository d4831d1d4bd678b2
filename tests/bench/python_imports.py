"""Starting Python on 4 ranks of a node: a load like Pynamic, and importing NumPy and SciPy."""

from tests.cluster.harness import Argv

from . import peers
from .harness import Bench
from .readers import (APPTAINER, APPTAINER_UNCOMPRESSED, ENROOT, LATER, LOCAL, PERSONAL, PYNAMIC,
                      SCIPY, Forms, Steps, note_formats)

TASKS = 4


def run(bench: Bench) -> None:
    steps = Steps(bench, TASKS)
    apptainer = peers.find(bench, peers.Apptainer)
    note_formats(bench)
    bench.note("Times are of the whole srun. Image files and local files are in the page cache.")

    def compare(title: str, image: str, command: Argv, repetitions: int) -> None:
        forms = Forms(bench, image)
        for_apptainer = {} if apptainer is None else {
            label: steps.plain([*apptainer.exec_command(file), *command])
            for label, file in ((APPTAINER, forms.apptainer_file),
                                (APPTAINER_UNCOMPRESSED, forms.enroot_file))}
        contenders = steps.contenders(forms, command)
        contenders[PERSONAL]()  # leaves a record
        contenders[LATER]()
        results = bench.compare(title, contenders | for_apptainer, repetitions=3, warm_up=0)
        closer = bench.compare(f"{title}: a later step", {
            name: contenders[name] for name in (LOCAL, LATER)}, repetitions, warm_up=0)
        outputs = {sample.stdout for result in results.values() for sample in result.samples}
        assert len(outputs) == 1 and outputs.pop().count("\n") == TASKS, outputs
        bench.chart(title, results)

        time = {name: result.median for name, result in results.items()}
        bench.figure("A later step, over local disk", closer[LATER].median / closer[LOCAL].median,
                     "x", at_most=1.15)
        if ENROOT in time:
            bench.figure("A first step's speed-up over Enroot", time[ENROOT] / time[PERSONAL], "x")
            bench.figure("Local disk's, which no image can exceed", time[ENROOT] / time[LOCAL], "x")
        forms.remove()

    compare("Importing and visiting 495 compiled modules, 4 ranks", "pynamic", PYNAMIC, 7)
    compare("Importing NumPy and SciPy, 4 ranks", "science", SCIPY, 7)

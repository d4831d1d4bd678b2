"""One node's start from a store that takes 10 ms for each operation, cold and warm."""

from tests.cluster.harness import Argv

from .harness import Bench, Sample
from .readers import QUARTER, TORCH, Forms
from .slow_filesystem import slowed

COLD, WARM, UNAIDED = "Brolga, cold", "Brolga, warm", "Cold, remembering nothing"
TASKS = 4


def run(bench: Bench) -> None:
    bench.env["OPENBLAS_NUM_THREADS"] = 1

    def compare(title: str, image: str, command: Argv) -> None:
        forms = Forms(bench, image)
        forgetting = forms.option(annotations={"com.brolga.remember": "false"})

        def last_of(jobs: int, option: str) -> Sample:
            with slowed(bench, forms.store, "node1", milliseconds=10) as meter:
                for _ in range(jobs):
                    meter.take()
                    sample = bench.measure(["srun", "-wnode1", f"-n{TASKS}", option, *command],
                                           env=forms.variables)
                    bench.wait_for_idle()
                counts = meter.take()
            return Sample(sample.seconds, stdout=sample.stdout, extra={
                "operations": counts.total, "MB read": counts.bytes_read / 1e6})

        option = forms.option()
        bench.run(["srun", option, *command], env=forms.variables)
        results = bench.compare(f"{title}, {TASKS} ranks", {
            COLD: lambda: last_of(1, option), WARM: lambda: last_of(2, option),
            UNAIDED: lambda: last_of(1, forgetting)}, repetitions=5, warm_up=0)
        assert len({sample.stdout for result in results.values() for sample in result.samples}) == 1
        bench.chart(title, results)
        bench.figure("Cold, over warm", results[COLD].median / results[WARM].median, "x",
                     at_most=1.2)
        forms.remove()

    compare("124 compiled modules", "pynamic", QUARTER)
    compare("Importing PyTorch", "torch", TORCH)

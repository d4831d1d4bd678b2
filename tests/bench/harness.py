"""Measures contenders in turn, and reports medians, spreads and ratios."""

import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Collection, Mapping, Optional, Union

from tests.cluster.harness import Argv, Cluster

from .charts import Bar, Chart, number


@dataclass
class Sample:
    """One run. A benchmark that times itself makes its own: `Sample(seconds)`."""
    seconds: float
    cpu_seconds: float = 0
    peak_mb: float = 0  # resident, of the largest process that the command waited for
    extra: dict[str, float] = field(default_factory=dict)  # more columns, such as "output MB"
    stdout: str = ""

    def __add__(self, later: "Sample") -> "Sample":
        return Sample(self.seconds + later.seconds, self.cpu_seconds + later.cpu_seconds,
                      max(self.peak_mb, later.peak_mb), self.extra | later.extra, later.stdout)


@dataclass
class Result:
    samples: list[Sample]

    @property
    def median(self) -> float:
        return statistics.median(sample.seconds for sample in self.samples)

    @property
    def peak_mb(self) -> float:
        return max(sample.peak_mb for sample in self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        times = [sample.seconds for sample in self.samples]
        low, _, high = (statistics.quantiles(times, method="inclusive") if len(times) > 1
                        else times * 3)
        return low, high

    def columns(self) -> dict[str, float]:
        times = [sample.seconds for sample in self.samples]
        low, high = self.quartiles
        return {"median s": self.median, "IQR s": high - low, "min s": min(times),
                "max s": max(times),
                "CPU s": statistics.median(sample.cpu_seconds for sample in self.samples),
                "peak MB": self.peak_mb,
                **{name: statistics.median(sample.extra[name] for sample in self.samples)
                   for name in self.samples[0].extra}}


Contender = Callable[[], Sample]


class Bench(Cluster):
    """The cluster tests' harness, with a stopwatch."""

    def __init__(self, name: str, repetitions: Optional[int] = None, without: Collection[str] = ()):
        super().__init__(name)
        self.without = without  # peers to leave out
        self.report: dict[str, list[Any]] = {"comparisons": [], "figures": [], "notes": [],
                                             "charts": []}
        self._repetitions = repetitions
        self._stopwatch = self.dir / ".stopwatch"
        subprocess.run(["gcc", "-O2", Path(__file__).with_name("stopwatch.c"), "-o",
                        self._stopwatch], check=True)

    def measure(self, argv: Argv, timeout: float = 600, **how: Any) -> Sample:
        """Times a command, which must succeed. The arguments are those of `run`."""
        report = self.dir / ".measured"
        report.unlink(missing_ok=True)
        done = self.run([self._stopwatch, report, *argv], timeout=timeout, **how)
        seconds, cpu_seconds, peak_kib = map(float, report.read_text().split())
        return Sample(seconds, cpu_seconds, peak_kib * 1024 / 1e6, stdout=done.stdout)

    def command(self, argv: Argv, **how: Any) -> Contender:
        """The contender that only runs a command."""
        return lambda: self.measure(argv, **how)

    def compare(self, title: str, contenders: Mapping[str, Contender], repetitions: int = 10,
                warm_up: int = 1) -> dict[str, Result]:
        """Each round runs every contender once, starting one further down the list."""
        names = list(contenders)
        results = {name: Result([]) for name in names}
        repetitions = self._repetitions or repetitions
        for round_number in range(-warm_up, repetitions):
            for place in range(len(names)):
                name = names[(round_number + place) % len(names)]
                sample = contenders[name]()
                if round_number >= 0:
                    results[name].samples.append(sample)
        columns = {name: result.columns() for name, result in results.items()}
        print(f"\n{title}; runs of each: {repetitions}\n{_table(columns)}", flush=True)
        self.report["comparisons"].append({"title": title, "contenders": {
            name: {**columns[name], "seconds": [sample.seconds for sample in result.samples]}
            for name, result in results.items()}})
        return results

    def figure(self, name: str, value: float, unit: str = "", at_least: Optional[float] = None,
               at_most: Optional[float] = None) -> None:
        """A conclusion, such as a ratio. Missing a target is reported, and is not a failure."""
        verdict = ""
        if at_least is not None:
            verdict = f"at least {at_least:g}{unit}: {'met' if value >= at_least else 'MISSED'}"
        elif at_most is not None:
            verdict = f"at most {at_most:g}{unit}: {'met' if value <= at_most else 'MISSED'}"
        print(f"  {name}: {number(value)}{unit}" + (f" (target {verdict})" if verdict else ""))
        self.report["figures"].append(
            {"name": name, "value": value, "unit": unit.strip(), "target": verdict or None})

    def table(self, title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
        """Figures that are not times, such as counts."""
        print(f"\n{title}\n{_table(rows)}", flush=True)
        self.report.setdefault("tables", []).append({"title": title, "rows": rows})

    def chart(self, title: str, bars: Mapping[str, Union[Result, float]], unit: str = "s",
              less: float = 0) -> None:
        """A panel of the benchmark's picture; labels that start with "Brolga" are in colour.

        A Result shows its median and quartiles, `less` some seconds, in "s" or "ms".
        """
        def bar(label: str, shown: Union[Result, float]) -> Bar:
            if not isinstance(shown, Result):
                return Bar(label=label, value=shown, spread=None)
            median, low, high = ((seconds - less) * {"s": 1, "ms": 1000}[unit]
                                 for seconds in (shown.median, *shown.quartiles))
            return Bar(label=label, value=median, spread=(low, high))

        self.report["charts"].append(
            Chart(title=title, unit=unit, bars=[bar(*each) for each in bars.items()]))

    def note(self, text: str) -> None:
        """What a reader must know: a peer that was not found, or the state of the caches."""
        print(f"  {text}", flush=True)
        self.report["notes"].append(text)


def _table(results: Mapping[str, Mapping[str, float]]) -> str:
    headings = list(dict.fromkeys(name for row in results.values() for name in row
                                  if row[name] or name == "median s"))
    rows = [["", *headings]] + [
        [name, *(number(row[heading]) if row.get(heading) else "-" for heading in headings)]
        for name, row in results.items()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:],
                                                                     widths[1:])]) for row in rows)

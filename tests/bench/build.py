"""Rebuilding a small change on the 3.4 GB image, with "brolga build"."""

import statistics
import time

from . import import_images, synthetic
from .harness import Bench, Sample

CONTAINERFILE = """FROM base
{cached}ARG ROUND
RUN head -c {size} /data/payload > /opt/added && echo $ROUND >> /opt/added \\
    && echo $ROUND > /etc/os-release && rm -r /opt/stack0 && date +%s.%N
"""


def run(bench: Bench) -> None:
    store = bench.dir / "store"
    bench.env["EDF_IMAGESTORE"] = store
    base = import_images.large(bench.load_image("science"), bench.dir)
    bench.run(["brolga", "pull", "--name", "base", bench.push(base)], timeout=600)
    data, storage = bench.mkdir("data"), bench.mkdir("storage")
    (data / "payload").write_bytes(b"".join(part.plain for part in synthetic.real_data()))

    def stored_mb() -> float:
        return sum(file.stat().st_size for file in store.rglob("*") if file.is_file()) / 1e6

    def build(number: int) -> Sample:
        before, started = stored_mb(), time.time()
        output = bench.run(["brolga", "build", "-t", "app", "--storage", storage, "app",
                            f"--build-arg=ROUND={number}", "--", f"--volume={data}:/data"]).stderr
        ended = time.time()
        last_command, = (float(line) for line in output.splitlines()
                         if line.replace(".", "").isdigit() and "." in line)
        return Sample(ended - started, 0, 0, {"after the last command s": ended - last_command,
                                              "added MB": stored_mb() - before})

    large_layer = "RUN for n in 1 2 3 4 5 6 7 8; do (echo $n; cat /data/payload) > /opt/$n; done\n"
    rows = {}
    for title, size, cached, rounds in (("1 MB", 10**6, "", 20), ("50 MB", 50 * 10**6, "", 6),
                                        ("1 MB on a cached 0.5 GB", 10**6, large_layer, 7)):
        bench.write("app/Containerfile", CONTAINERFILE.format(size=size, cached=cached))
        # The first build fills the cache, and the second stores what the cache has.
        samples = [build(number) for number in range(rounds)][2 if cached else 1:]
        rows[title] = {"whole build s": statistics.median(each.seconds for each in samples),
                       **{name: statistics.median(each.extra[name] for each in samples)
                          for name in samples[0].extra}}
        bench.figure(f"{title}: runnable after the last command",
                     rows[title]["after the last command s"], " s", at_most=1)
        if rounds == 20:
            early, late = (statistics.median(each.seconds for each in part)
                           for part in (samples[:3], samples[-3:]))
            bench.figure("Builds 18 to 20, relative to 2 to 4", late / early, "x", at_most=1.2)
    bench.table("Rebuilds on a stored base, warm caches, medians", rows)

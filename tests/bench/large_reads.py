"""Reading a large file of an image, from start to end and at random places."""

from .harness import Bench, Contender, Sample
from .readers import ENROOT, PERSONAL, PYTHON, UNCOMPRESSED, Forms, Steps, note_formats

READER = """
import os, random, sys, time, zlib
file = os.open(sys.argv[1], os.O_RDONLY)
size, count = map(int, sys.argv[2:4])
places = range(0, os.fstat(file).st_size, size)
places = random.Random(1).sample(places, count) if count else places
buffer, check, start = bytearray(size), 0, time.perf_counter()
for place in places:
    assert os.preadv(file, [buffer], place) == size
    check = zlib.crc32(buffer[:64], check)
print(time.perf_counter() - start, check)
"""
# The file, the size of a read, and how many are made at random; 0 reads all in order.
PATTERNS = {
    "256 MiB of programs in order, 1 MiB a read": ("programs", 1 << 20, 0),
    "256 MiB of model weights in order, 1 MiB a read": ("weights", 1 << 20, 0),
    "4,000 random reads of 4 KiB from the programs": ("programs", 4096, 4000),
    "4,000 random reads of 4 KiB from the weights": ("weights", 4096, 4000),
}


def reading_alone(contender: Contender, checks: set[str]) -> Contender:
    def timed() -> Sample:
        seconds, check = contender().stdout.split()
        checks.add(check)
        return Sample(float(seconds))
    return timed


def run(bench: Bench) -> None:
    steps = Steps(bench, tasks=1)
    forms = Forms(bench, "large_files")
    note_formats(bench)
    bench.note("Times are of the reads alone. Image files and local files are in the page cache.")
    for title, (name, size, count) in PATTERNS.items():
        command = [PYTHON, "-c", READER, f"/opt/data/{name}", size, count]
        contenders = steps.contenders(forms, command)
        checks: set[str] = set()
        results = bench.compare(title, {label: reading_alone(each, checks)
                                        for label, each in contenders.items()}, 5, warm_up=0)
        assert len(checks) == 1, "the contenders read different bytes"
        bench.chart(title, results, "ms")
        for label in (PERSONAL, UNCOMPRESSED) if ENROOT in results else ():
            bench.figure(f"{label}: speed-up over Enroot",
                         results[ENROOT].median / results[label].median, "x", at_least=1)

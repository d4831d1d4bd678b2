"""A start's reads are remembered for its user, and read ahead the next time."""

import os
import shutil

import pytest

from .reading import Reading, reports


@pytest.fixture
def reading(cluster):
    return Reading(cluster)


def test_a_later_start_reads_ahead_until_gc(cluster, reading):
    cluster.run(["srun", reading.option, "true"])
    assert not reading.records()
    assert reading.report("a").read_ahead is None
    written = [path.stat().st_ino for path in reading.records()]
    assert reading.report("a").read_ahead > 19
    assert [path.stat().st_ino for path in reading.records()] == written
    assert {path.stat().st_mode & 0o077 for path in reading.store.rglob("*")} == {0}

    here = cluster.run(["brolga", "-v", "run", "env.toml", "--", "md5sum", "/a"])
    assert reports(here.stderr)[0].read_ahead > 19
    forgetful = reading.environment("forgetful.toml", remember="false")
    assert reading.report("a", forgetful).read_ahead is None
    cluster.run(["brolga", "gc"])
    assert not list(reading.store.glob("cache-*"))


def test_a_start_that_reads_something_else_is_soon_left_alone(reading):
    reading.read("a")
    assert reading.report("b").read_ahead < 16
    assert reading.report("b").read_ahead > 19
    # Each command has a record of its own.
    assert reading.report("a").read_ahead > 19


def test_an_unusable_record_is_ignored_and_replaced(cluster, reading):
    def flip(path):
        data = bytearray(path.read_bytes())
        data[-5] ^= 1
        path.write_bytes(data)

    def make_pipe(path):
        path.unlink()
        os.mkfifo(path)

    reading.read("a")
    for spoil in (flip, make_pipe, lambda path: shutil.chown(path, "alice"),
                  lambda path: path.chmod(0o666), lambda path: os.truncate(path, 1 << 30)):
        for path in reading.records():
            spoil(path)
        assert reading.report("a").read_ahead is None
    assert reading.report("a").read_ahead > 19

    reading.files["a"], reading.files["b"] = reading.files["b"], reading.files["a"][1:]
    reading.replace_image()
    assert reading.report("a").read_ahead is None


def test_nothing_passes_between_users(cluster, reading):
    reading.store.chmod(0o777)
    reading.read("a")
    bobs, = reading.store.glob("cache-*")
    assert reading.report("a", user="alice").read_ahead is None
    alices, = set(reading.store.glob("cache-*")) - {bobs}

    # Not even if one has put a directory in the other's place.
    shutil.rmtree(alices)
    bobs.rename(alices).chmod(0o777)
    for path in alices.iterdir():
        path.chmod(0o644)
    report = reading.report("a", user="alice")
    assert report.read_ahead is None and "not a private directory of yours" in report.text
    assert {path.owner() for path in alices.iterdir()} == {"bob"}

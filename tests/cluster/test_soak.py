"""Two users run steps, cancel them, save containers and clear their stores, all at the same time.

Each activity is drawn from its own seed, so a failure names what was done. How activities overlap
is left to chance.
"""

import hashlib
import json
import queue
import random
import shlex
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.support import oci

from .reading import reports
from .sandbox.layout import USERS
from .steps import finish
from .stores import noise

STEPS_IN_A_JOB = 10
#: Enough for a start's reads to be remembered and broadcast.
BALLAST = 5 << 20


class Image(NamedTuple):
    name: str
    says: str
    ballast_sum: str


class Step(NamedTuple):
    words: list[str]
    output: list[str]


class Soak:
    def __init__(self, cluster):
        self.cluster = cluster
        self.homes = {user: cluster.mkdir(user, user) for user in USERS}
        self.edf = cluster.edf(annotations={"com.sarus.perfmon": "true",
                                            "com.brolga.broadcast": "true"})
        self.pulled = [self.publish(f"image{number}") for number in range(3)]
        # Nothing could bring these back. An activity takes one out while it uses or removes it.
        self.saved = {user: queue.SimpleQueue() for user in USERS}

    def publish(self, tag):
        ballast = noise(BALLAST, tag)
        image = self.cluster.load_image("busybox").extend(
            oci.layer({"says": tag, "ballast": ballast}))
        return Image(self.cluster.push(image, tag), tag, hashlib.md5(ballast).hexdigest())

    def as_user(self, user):
        home = self.homes[user]
        return {"user": user, "cwd": home, "env": {"HOME": home, "SCRATCH": home}}


class Activity:
    def __init__(self, soak, seed, user=None):
        self.soak, self.cluster = soak, soak.cluster
        self.chance = random.Random(seed)
        self.name = f"soak-{seed}"
        self.user = user or self.chance.choice(list(USERS))
        self.how = soak.as_user(self.user)
        self.image = self.chance.choice(soak.pulled)
        self.saved = soak.saved[self.user]
        self.done = Counter()

    def step(self, image, nodes=1, reads=False, then=""):
        """It shows whose it is, and that it has the right image under a layer of its own."""
        # A cancellation may reach a command before the shell, which must then print nothing.
        script = ("test ! -e /mark && : > /mark && me=$(id -un) && says=$(cat /says) && "
                  f"{'sum=$(md5sum < /ballast) && ' * reads}echo $me {self.name} $says $sum{then}")
        line = f"{self.user} {self.name} {image.says}" + f" {image.ballast_sum} -" * reads
        return Step([f"-N{nodes}", f"-n{nodes}", f"--environment={self.soak.edf}",
                     f"--container-image={image.name}", "sh", "-c", script], [line] * nodes)

    def count(self, steps, nodes, is_whole, stderr):
        for report in reports(stderr):
            self.done.update({"broadcasts": int((report.from_broadcast or 0) > 1),
                              "mounts taken over": int(report.took_over)})
        self.done.update({"steps": steps, "on two nodes": steps * (nodes - 1),
                          "cut short": int(not is_whole)})

    def cancel_within(self, seconds, likelihood):
        delay, cancels = self.chance.uniform(0, seconds), self.chance.random() < likelihood
        if cancels:
            time.sleep(delay)
            self.cluster.run(["scancel", "--quiet", f"--name={self.name}"], **self.how)
        return cancels

    def srun(self, step, *options, cancel=0.0):
        """Gives whether the step succeeded, as it must unless it was cancelled."""
        started = self.cluster.start(["srun", "--quiet", f"--job-name={self.name}", *options,
                                      *step.words], **self.how)
        cancelled = self.cancel_within(1, cancel)
        status, stdout, stderr = finish(started, 300)
        output = stdout.splitlines()
        # Slurm itself may give status 0 for a step that it cancelled before any task ran.
        assert ((status, output) == (0, step.output)
                or cancelled and output == step.output[:len(output)]), (self.name, stdout, stderr)
        succeeded = (status, output) == (0, step.output)
        self.count(1, len(step.output), succeeded, stderr)
        return succeeded

    def brolga(self, *words, **how):
        self.done[words[0]] += 1
        return self.cluster.run(["brolga", *words], **self.how, **how)

    def take_saved(self):
        try:
            return self.saved.get_nowait()
        except queue.Empty:
            return None

    def lone_step(self):
        self.srun(self.step(self.image, self.chance.choice([1, 1, 1, 1, 2]),
                            self.chance.random() < 0.2), cancel=0.3)

    def batch_job(self):
        nodes = self.chance.choice([1, 1, 1, 2])
        reads = self.chance.random() < (0.7 if nodes > 1 else 0.1)
        step = self.step(self.image, nodes, reads)
        script = f"{shlex.join(['srun', '--quiet', *step.words])} || exit\n" * STEPS_IN_A_JOB
        results = self.soak.homes[self.user] / f"{self.name}.out"
        results.touch()
        results.chmod(0o666)
        submitted = self.cluster.submit(f"exec >> {results}\n{script}", f"-N{nodes}",
                                        f"--job-name={self.name}", **self.how)
        cancelled = self.cancel_within(4, 0.15)
        job = self.cluster.wait(submitted, 900)
        output, whole = results.read_text().splitlines(), step.output * STEPS_IN_A_JOB
        assert ((job.state, output) == ("COMPLETED", whole)
                or cancelled and output == whole[:len(output)]), (self.name, output, job)
        self.count(len(output) // nodes, nodes, output == whole, job.output)

    def save_to_file(self):
        folder = self.cluster.mkdir(self.name, self.user)
        file = folder / "saved.sqsh"
        step = self.step(self.image, then=f" && echo {self.name} > /says && rm /mark")
        if self.srun(step, f"--container-save={file}", cancel=0.3):
            self.done["saved files"] += 1
            self.srun(self.step(self.image._replace(name=str(file), says=self.name), reads=True))
            file.unlink()

    def save_to_store(self):
        base = self.take_saved() if self.chance.random() < 0.3 else None
        image = base or self.image
        self.brolga("run", "--image", image.name, "--save", self.name, "--",
                    "sh", "-c", f"echo {self.name} > /says")
        self.saved.put(image._replace(name=self.name, says=self.name))
        if base:
            self.saved.put(base)

    def use_saved(self):
        if image := self.take_saved():
            self.srun(self.step(image, self.chance.choice([1, 2]), reads=True), cancel=0.2)
            self.saved.put(image)

    def remove_saved(self):
        if image := self.take_saved():
            self.brolga("rmi", image.name)

    def remove_pulled(self):
        done = self.brolga("rmi", self.image.name, check=False)
        assert done.returncode == 0 or "has no image" in done.stderr, (self.name, done)

    def collect(self):
        self.brolga("gc", *self.chance.choice([[], ["--max-size", "1M"]]))

    WEIGHTS = {lone_step: 40, batch_job: 25, save_to_file: 4, save_to_store: 6, use_saved: 8,
               remove_saved: 5, remove_pulled: 6, collect: 6}

    def run(self):
        self.chance.choices(list(self.WEIGHTS), list(self.WEIGHTS.values()))[0](self)
        return self.done


def check_and_empty_store(soak, user):
    last = Activity(soak, f"last-{user}", user)
    last.brolga("gc")
    while image := last.take_saved():
        last.srun(last.step(image, reads=True))
    last.brolga("verify")
    soak.cluster.wait_for_idle()
    images = json.loads(last.brolga("images", "--json").stdout)
    if names := [name for image in images for name in image["names"]]:
        last.brolga("rmi", *names)
    last.brolga("gc", "--force")
    assert json.loads(last.brolga("images", "--json").stdout) == []


@pytest.mark.parametrize("steps", [32, pytest.param(5000, marks=pytest.mark.slow)])
def test_soak(cluster, steps):
    soak, done, seeds = Soak(cluster), [], iter(range(10 * steps))

    def work():
        for seed in seeds:
            if sum(each["steps"] for each in done) >= steps:
                return
            try:
                done.append(Activity(soak, seed).run())
            except BaseException:
                list(seeds)  # the other threads stop too
                raise

    with ThreadPoolExecutor() as pool:
        for worker in [pool.submit(work) for _ in range(6)]:
            worker.result()
    total = sum(done, Counter())
    print(dict(total))
    assert steps < 1000 or total["broadcasts"] and total["mounts taken over"]
    for user in USERS:
        check_and_empty_store(soak, user)
    cluster.assert_clean()
    assert not list(cluster.dir.rglob(".*.tmp-*"))

"""`brolga images` and `gc` on stores of 500 and 5,000 images: the time should grow linearly."""

import hashlib
import json
import shutil
from pathlib import Path

from tests.support import oci

from .harness import Bench


def fill(bench: Bench, count: int) -> Path:
    """A store of copies of one small image, each with a manifest, tag and mark of its own."""
    store = bench.dir / f"store-{count}"
    layout = oci.Image([oci.layer({"file": "text"})]).write_layout(bench.dir / "layout")
    bench.run(["brolga", "pull", "--store", store, f"oci:{layout}"], user="root")
    bench.callback(shutil.rmtree, store)
    root = store / "brolga-v1"
    [original] = (root / "images").iterdir()
    record = json.loads((original / "image.json").read_text())
    for number in range(1, count):
        manifest = json.dumps(json.loads(record["manifest"]) | {"annotations": {"n": str(number)}})
        digits = hashlib.sha256(manifest.encode()).hexdigest()
        digest, name = f"sha256:{digits}", f"example.org/app:{number}"
        copy = shutil.copytree(original, root / "images" / digits)
        (copy / "image.json").write_text(
            json.dumps(record | {"digest": digest, "manifest": manifest}))
        (root / "names" / name.replace("/", "+")).write_text(
            json.dumps({"name": name, "digest": digest, "origin": name, "given": False}))
        (root / "use" / f"{digits},used,0").touch()
    return store


def run(bench: Bench) -> None:
    stores = {count: fill(bench, count) for count in (500, 5000)}
    for command in (["images"], ["gc", "--older-than=30d"]):
        results = bench.compare(f"brolga {command[0]}, warm caches", {
            f"{count} images": bench.command(["brolga", *command, "--store", store], user="root")
            for count, store in stores.items()})
        bench.figure("Ten times the images take",
                     results["5000 images"].median / results["500 images"].median, "x", at_most=12)
    listed = bench.run(["brolga", "images", "--json", "--store", stores[5000]], user="root")
    assert len(json.loads(listed.stdout)) == 5000

"""Makes a store as Sarus Suite's Parallax does, with Podman and mksquashfs."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tests.support import oci

from .harness import Cluster
from .sandbox.layout import SCRATCH, WORKSTATION

ALICE: dict[str, Any] = {"user": "alice", "node": WORKSTATION, "env": {"HOME": "/home/alice"}}
MKSQUASHFS = "-noappend -comp zstd -Xcompression-level 1 -noD -no-xattrs -quiet -no-progress"


def digest_of(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def snapshot(store: Path) -> dict[Path, tuple[int, int]]:
    """Differs after any write, and after any new or removed file."""
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_size)
            for path in [store, *store.rglob("*")]}


class ParallaxStore:
    def __init__(self, cluster: Cluster, path: Path):
        self.cluster, self.path = cluster, path
        self.index = path / "overlay-images/images.json"

    def podman(self, *words: object) -> str:
        return self.cluster.run(["podman", *words], **ALICE).stdout.strip()

    def podman_in(self, root: Path, *words: object) -> str:
        # Podman refuses a long path for its run root.
        with tempfile.TemporaryDirectory(dir=SCRATCH) as run_root:
            shutil.chown(run_root, "alice", "alice")
            return self.podman(f"--root={root}", f"--runroot={run_root}",
                               "--storage-driver=overlay", *words)

    def records(self) -> list[dict[str, Any]]:
        return list(json.loads(self.index.read_text())) if self.index.exists() else []

    def squash_file(self, record: dict[str, Any]) -> Path:
        link = (self.path / "overlay" / record["layer"] / "link").read_text()
        return self.path / f"squash/{link}.squash"

    def migrate(self, image: oci.Image, *names: str) -> None:
        """Parallax gives an image its full name, and also the name as it was typed."""
        work = self.cluster.mkdir(f"migrate-{image.digest[7:19]}", "alice")
        image.write_layout(work / "image")
        source = self.podman("pull", "-q", f"oci:{work.name}/image")
        self.cluster.callback(self.podman, "rmi", "-f", source)

        # The store's one layer for the image holds only a marker. Podman makes that layer.
        marker = oci.layer({".migrationv3-image": source + "\n"})
        oci.Image([marker]).write_layout(work / "marker")
        earlier = self.records()
        placeholder = self.podman_in(self.path, "pull", "-q", f"oci:{work.name}/marker")
        # Parallax has no database of Podman's, in either of its forms.
        shutil.rmtree(self.path / "libpod", ignore_errors=True)
        (self.path / "db.sql").unlink(missing_ok=True)
        record = next(each for each in self.records() if each["id"] == placeholder)
        squash = self.squash_file(record)
        script = f'mkdir -p "${{2%/*}}" && mksquashfs "$(podman image mount $1)" "$2" {MKSQUASHFS}'
        self.podman("unshare", "sh", "-c", script, "sh", source, squash)
        (self.path / "overlay/l" / squash.name).symlink_to(f"../../squash/{squash.name}")

        original = image.config.open().read()
        config = json.dumps(json.loads(original) | {
            "rootfs": {"type": "layers", "diff_ids": [marker.diff_id]}}).encode()
        manifest = json.dumps({
            "schemaVersion": 0, "mediaType": oci.MANIFEST,
            "config": {"mediaType": oci.CONFIG, "digest": digest_of(config), "size": len(config)},
            "layers": [{"mediaType": oci.LAYER, "digest": marker.diff_id, "size": 2048}]}).encode()
        data = {digest_of(original): original, "manifest": manifest, digest_of(config): config}
        image_id = hashlib.sha256(os.urandom(32)).hexdigest()
        for key, content in data.items():
            name = key if key == "manifest" else "=" + base64.b64encode(key.encode()).decode()
            (self.path / "overlay-images" / image_id).mkdir(exist_ok=True)
            (self.path / "overlay-images" / image_id / name).write_bytes(content)
        self.index.write_text(json.dumps([*earlier, {
            "id": image_id, "digest": digest_of(manifest), "names": names, "layer": record["layer"],
            "big-data-names": list(data), "created": "2025-01-01T00:00:00Z",
            "big-data-sizes": {key: len(content) for key, content in data.items()},
            "big-data-digests": {key: digest_of(content) for key, content in data.items()}}]))
        subprocess.run(["chmod", "-R", "go+rX", self.path], check=True)

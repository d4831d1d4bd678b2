"""Composes OCI images, and writes them to a layout or pushes them to a plain HTTP registry."""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Iterable, Mapping, Optional, Union

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
DEFAULT_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Entry:
    """A member of a layer. `kind` is one of tarfile's types."""
    data: bytes = b""
    mode: int = 0o644
    kind: bytes = tarfile.REGTYPE
    target: str = ""
    owner: int = 0


def program(content: Union[str, bytes, Path]) -> Entry:
    return Entry(_bytes(content), 0o755)


def directory(mode: int = 0o755) -> Entry:
    return Entry(mode=mode, kind=tarfile.DIRTYPE)


def symlink(target: str) -> Entry:
    return Entry(mode=0o777, kind=tarfile.SYMTYPE, target=target)


def hardlink(target: str) -> Entry:
    return Entry(kind=tarfile.LNKTYPE, target=target)


def _bytes(content: Union[str, bytes, Path]) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


def tar(entries: Mapping[str, Union[Entry, str, bytes, Path]]) -> bytes:
    """Exactly these members, in this order. A deletion is an empty file named `.wh.NAME`."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, content in entries.items():
            entry = content if isinstance(content, Entry) else Entry(_bytes(content))
            header = tarfile.TarInfo(name)
            header.type, header.mode, header.linkname = entry.kind, entry.mode, entry.target
            header.size, header.uid, header.gid = len(entry.data), entry.owner, entry.owner
            archive.addfile(header, io.BytesIO(entry.data))
    return output.getvalue()


@dataclass
class Blob:
    media_type: str
    content: Union[bytes, Path]  # a large blob stays in its file
    digest: str = ""

    def __post_init__(self) -> None:
        if not self.digest:
            with self.open() as stream:
                self.digest = "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    def open(self) -> Union[io.BufferedReader, io.BytesIO]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(
            self.content)

    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}


@dataclass
class Layer:
    blob: Blob
    diff_id: str


def layer(content: Union[bytes, Path, Mapping[str, Union[Entry, str, bytes, Path]]],
          compression: str = "gzip") -> Layer:
    """From a tar archive, a directory or the argument of `tar`; "gzip", "zstd" or "plain"."""
    if isinstance(content, Path):
        content = subprocess.run(["tar", "-c", "--sort=name", "--numeric-owner", "-C", content,
                                  "."], check=True, stdout=subprocess.PIPE).stdout
    archive = content if isinstance(content, bytes) else tar(content)
    plain = Blob(LAYER, archive)
    if compression == "plain":
        return Layer(plain, plain.digest)
    if compression == "gzip":
        packed = gzip.compress(archive, 6, mtime=0)
    elif compression == "zstd":
        packed = subprocess.run(["zstd"], input=archive, check=True, stdout=subprocess.PIPE).stdout
    else:
        raise ValueError(f"unknown compression: {compression}")
    return Layer(Blob(f"{LAYER}+{compression}", packed), plain.digest)


class Image:
    """Layers, oldest first, and the keys of the image's configuration: Env, Entrypoint ..."""

    def __init__(self, layers: Iterable[Layer], architecture: str = ARCHITECTURE, **config: Any):
        self.layers = list(layers)
        self.architecture = architecture
        self.settings = {"Env": [DEFAULT_PATH], **config}
        self.config = _json_blob(CONFIG, {
            "architecture": architecture, "os": "linux", "config": self.settings,
            "rootfs": {"type": "layers", "diff_ids": [each.diff_id for each in self.layers]}})
        self.manifest = _json_blob(MANIFEST, {
            "schemaVersion": 2, "mediaType": MANIFEST, "config": self.config.descriptor(),
            "layers": [each.blob.descriptor() for each in self.layers]})
        self.digest = self.manifest.digest

    @staticmethod
    def from_layout(path: Path) -> "Image":
        def blob(descriptor: dict[str, Any]) -> Blob:
            return Blob(descriptor["mediaType"], _blob_path(path, descriptor["digest"]),
                        descriptor["digest"])

        def document(descriptor: dict[str, Any]) -> Any:
            return json.loads(_bytes(blob(descriptor).content))

        manifest = document(json.loads((path / "index.json").read_text())["manifests"][0])
        config = document(manifest["config"])
        layers = map(Layer, map(blob, manifest["layers"]), config["rootfs"]["diff_ids"])
        return Image(layers, config["architecture"], **config["config"])

    def extend(self, *layers: Layer, **config: Any) -> "Image":
        return Image([*self.layers, *layers], self.architecture, **(self.settings | config))

    def blobs(self) -> list[Blob]:
        return [*(each.blob for each in self.layers), self.config]

    def write_layout(self, path: Path, tag: str = "latest") -> Path:
        (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        for blob in (*self.blobs(), self.manifest):
            _blob_path(path, blob.digest).write_bytes(_bytes(blob.content))
        name = {"annotations": {"org.opencontainers.image.ref.name": tag}}
        (path / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
        (path / "index.json").write_text(json.dumps(
            {"schemaVersion": 2, "manifests": [self.manifest.descriptor() | name]}))
        return path

    def push(self, reference: str) -> str:
        """To HOST/NAME, HOST/NAME:TAG or HOST/NAME@DIGEST. Returns the reference."""
        push_manifest(reference, self.manifest, self.blobs())
        return reference


def push_manifest(reference: str, manifest: Blob, blobs: Iterable[Blob] = ()) -> None:
    """Any manifest or index, after the blobs that it lists."""
    repository, tag = _split(reference)
    for blob in blobs:
        _push_blob(repository, blob)
    _send("PUT", f"{repository}/manifests/{tag}", manifest, manifest.media_type)


def push_index(reference: str, images: Iterable[Image]) -> str:
    """Pushes one image for each architecture, and their index. Returns the index's digest."""
    repository, tag = _split(reference)
    manifests = []
    for image in images:
        image.push(f"{reference.removesuffix(':' + tag)}@{image.digest}")
        manifests.append(image.manifest.descriptor()
                         | {"platform": {"os": "linux", "architecture": image.architecture}})
    index = _json_blob(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})
    _send("PUT", f"{repository}/manifests/{tag}", index, INDEX)
    return index.digest


def _json_blob(media_type: str, document: Any) -> Blob:
    return Blob(media_type, json.dumps(document, sort_keys=True).encode())


def _blob_path(layout: Path, digest: str) -> Path:
    return layout / "blobs" / digest.replace(":", "/")


def _split(reference: str) -> tuple[str, str]:
    """The repository's URL, and the tag or digest."""
    host, rest = reference.split("/", 1)
    name, _, tag = rest.partition("@" if "@" in rest else ":")
    return f"http://{host}/v2/{name}", tag or "latest"


def _send(method: str, url: str, blob: Optional[Blob] = None,
          content_type: str = "application/octet-stream") -> str:
    """Returns the answer's Location."""
    body: IO[bytes] = blob.open() if blob else io.BytesIO()
    headers = {"Content-Type": content_type, "Content-Length": str(blob.size if blob else 0)}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with body, direct.open(urllib.request.Request(url, body, headers, method=method)) as answer:
        return urllib.parse.urljoin(url, str(answer.headers.get("Location", "")))


def _push_blob(repository: str, blob: Blob) -> None:
    try:
        _send("HEAD", f"{repository}/blobs/{blob.digest}")
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        upload = _send("POST", f"{repository}/blobs/uploads/")
        _send("PUT", f"{upload}{'&' if '?' in upload else '?'}digest={blob.digest}", blob)

"""What is kept beside an image in a registry: referrers and BuildKit's attestations."""

import json
from pathlib import Path
from typing import Any, Callable, Mapping, Optional

from . import oci

EMPTY = oci.Blob("application/vnd.oci.empty.v1+json", b"{}")
STATEMENT = "application/vnd.in-toto+json"
SPDX = "https://spdx.dev/Document"


def document(media_type: str, **members: object) -> oci.Blob:
    return oci.Blob(media_type, json.dumps(
        {"schemaVersion": 2, "mediaType": media_type, **members}).encode())


def push_layout(layout: Path, repository: str, wanted: Callable[[str], bool]) -> None:
    """Pushes the wanted tags of an OCI layout to HOST/NAME, whatever they hold."""
    def blob(descriptor: Mapping[str, Any]) -> oci.Blob:
        return oci.Blob(descriptor["mediaType"],
                        layout / "blobs" / descriptor["digest"].replace(":", "/"))

    def push(descriptor: Mapping[str, Any], tag: Optional[str] = None) -> None:
        with blob(descriptor).open() as stream:
            manifest = json.load(stream)
        for inner in manifest.get("manifests", []):
            push(inner)
        parts = [manifest["config"], *manifest["layers"]] if "config" in manifest else []
        oci.push_manifest(f"{repository}:{tag}" if tag else f"{repository}@{descriptor['digest']}",
                          blob(descriptor), map(blob, parts))

    for entry in json.loads((layout / "index.json").read_text())["manifests"]:
        if wanted(tag := entry["annotations"]["org.opencontainers.image.ref.name"]):
            push(entry, tag)


def push_referrers(repository: str, subject: oci.Blob, *contents: oci.Blob) -> None:
    """One artifact for each, as ORAS makes them, listed under the fallback tag."""
    entries = []
    for content in contents:
        manifest = document(oci.MANIFEST, artifactType=content.media_type,
                            config=EMPTY.descriptor(), layers=[content.descriptor()],
                            subject=subject.descriptor())
        oci.push_manifest(f"{repository}@{manifest.digest}", manifest, [EMPTY, content])
        entries.append(manifest.descriptor() | {"artifactType": content.media_type})
    oci.push_manifest(f"{repository}:{subject.digest.replace(':', '-')}",
                      document(oci.INDEX, manifests=entries))


def statement(about: str, predicate: object, predicate_type: str = SPDX) -> oci.Blob:
    return oci.Blob(STATEMENT, json.dumps({
        "_type": "https://in-toto.io/Statement/v0.1", "predicateType": predicate_type,
        "subject": [{"name": "pkg:docker/app", "digest": {"sha256": about[7:]}}],
        "predicate": predicate}).encode())


def push_as_buildkit(reference: str, sboms: Mapping[oci.Image, object]) -> None:
    """An index of these images, each with an attestation of its provenance and its SBOM."""
    repository = reference.rsplit(":", 1)[0]
    entries = []
    for image, sbom in sboms.items():
        image.push(f"{repository}@{image.digest}")
        layers = {kind: statement(image.digest, predicate, kind) for kind, predicate in (
            ("https://slsa.dev/provenance/v0.2", {"builder": {}}), (SPDX, sbom))}
        config = oci.Blob(oci.CONFIG, b'{"architecture": "unknown", "os": "unknown"}')
        manifest = document(oci.MANIFEST, config=config.descriptor(), layers=[
            layer.descriptor() | {"annotations": {"in-toto.io/predicate-type": kind}}
            for kind, layer in layers.items()])
        oci.push_manifest(f"{repository}@{manifest.digest}", manifest, [config, *layers.values()])
        entries += [
            image.manifest.descriptor()
            | {"platform": {"os": "linux", "architecture": image.architecture}},
            manifest.descriptor() | {
                "platform": {"os": "unknown", "architecture": "unknown"},
                "annotations": {"vnd.docker.reference.type": "attestation-manifest",
                                "vnd.docker.reference.digest": image.digest}}]
    oci.push_manifest(reference, document(oci.INDEX, manifests=entries))

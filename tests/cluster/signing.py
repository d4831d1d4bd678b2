"""Keys, policies and signatures for the tests of trust.

skopeo makes the GPG signatures. Debian 12 builds it without Sigstore, so those signatures come from
cosign's fixtures, or from openssl where a test needs an image of its own.
"""

import base64
import json
import re
import subprocess
from functools import cached_property
from pathlib import Path
from typing import Any, Mapping, Optional

from tests.support import artifacts, oci

from .sandbox.layout import PROJECT, REGISTRY
from .stores import Stores

COSIGN_LAYOUT = PROJECT / "tests/fixtures/cosign"
COSIGN_KEY = COSIGN_LAYOUT / "cosign.pub"
# A static skopeo, as in build/bin, lacks GPGME: it cannot sign, read Ed25519 keys or see an expiry.
DEBIANS_SKOPEO = "/usr/bin/skopeo"
ACCEPT = {"type": "insecureAcceptAnything"}
REJECT = {"type": "reject"}
REPOSITORY = {"type": "matchRepository"}


def signed_by(key: Path, **more: object) -> dict[str, object]:
    return {"type": "signedBy", "keyType": "GPGKeys", "keyPath": key, **more}


def sigstore_signed(key: Path, **more: object) -> dict[str, object]:
    return {"type": "sigstoreSigned", "keyPath": key, **more}


def policy_text(*default: object, **transports: Mapping[str, object]) -> str:
    """`oci_archive` stands for the transport "oci-archive"."""
    return json.dumps({"default": default, "transports": {
        name.replace("_", "-"): scopes for name, scopes in transports.items()}},
        default=str, indent=1)


def _openssl(*words: object) -> bytes:
    return subprocess.run(["openssl", *map(str, words)], capture_output=True, check=True).stdout


class Signing:
    """bob signs into a lookaside directory that the system's registries.d names."""

    def __init__(self, stores: Stores):
        self.stores = stores
        self.cluster = stores.cluster
        self.lookaside = self.cluster.mkdir("lookaside")
        self.repository = re.sub("[^a-z0-9]+", "-", self.cluster.dir.name.lower()).strip("-")
        self.places(f"lookaside: file://{self.lookaside}", "use-sigstore-attachments: true")

    def places(self, *settings: str) -> None:
        self.cluster.replace_file("/etc/containers/registries.d/test.yaml", "default-docker:\n"
                                  + "".join(f"  {each}\n" for each in settings))

    def policy(self, *default: object, **transports: Mapping[str, object]) -> None:
        """Replaces the system's."""
        self.cluster.replace_file("/etc/containers/policy.json",
                                  policy_text(*default, **transports))

    @cached_property
    def _gnupg(self) -> dict[str, object]:
        variables: dict[str, object] = {"GNUPGHOME": self.cluster.mkdir("gnupg", mode=0o700)}
        self.cluster.callback(self.cluster.run, ["gpgconf", "--kill", "gpg-agent"], env=variables)
        return variables

    def gpg(self, *words: object) -> str:
        return self.cluster.run(["gpg", "--batch", "--yes", "--passphrase=", *words],
                                env=self._gnupg).stdout

    def gpg_key(self, name: str, *options: str, expires: str = "never") -> Path:
        """Gives the public key's file."""
        self.gpg(*options, "--quick-generate-key", f"{name} <{name}@example.org>", "ed25519",
                 "sign", expires)
        return self.cluster.write(f"{name}.gpg", self.gpg("--armor", "--export", f"{name}@"))

    def sigstore_key(self, name: str, *algorithm: str) -> Path:
        """Gives the public key's file."""
        private = self.cluster.dir / f"{name}.key"
        _openssl("genpkey", "-out", private,
                 *(algorithm or ("-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256")))
        return self.cluster.write(f"{name}.pub",
                                  _openssl("pkey", "-in", private, "-pubout").decode())

    def push(self, image: oci.Image, key: Path, tag: str = "latest",
             identity: Optional[str] = None) -> str:
        """Pushes an image and signs it. Gives the reference."""
        name = self.cluster.push(image, tag)
        if key.suffix != ".gpg":
            self._attach_sigstore(image, key.with_suffix(".key"), identity or name)
            return name
        self.cluster.run([DEBIANS_SKOPEO, "--insecure-policy", "copy", "--preserve-digests",
                          f"--sign-by={key.stem}@example.org",
                          *([f"--sign-identity={identity}"] if identity else []),
                          "--src-tls-verify=false", "--dest-tls-verify=false",
                          f"docker://{name}", f"docker://{name}"], env=self._gnupg)
        self.cluster.run(["gpgconf", "--kill", "gpg-agent"], env=self._gnupg)
        return name

    def _attach_sigstore(self, image: oci.Image, private: Path, identity: str) -> None:
        payload = self.cluster.write("sigstore-payload", json.dumps({"optional": None, "critical": {
            "type": "cosign container image signature", "identity": {"docker-reference": identity},
            "image": {"docker-manifest-digest": image.digest}}}))
        hashed = b"ED25519" not in _openssl("pkey", "-in", private, "-text")
        signature = _openssl("pkeyutl", "-sign", "-rawin", "-inkey", private, "-in", payload,
                             *(["-digest", "sha256"] if hashed else []))
        layer = oci.Blob("application/vnd.dev.cosign.simplesigning.v1+json", payload)
        annotations = {"dev.cosignproject.cosign/signature": base64.b64encode(signature).decode()}
        oci.push_manifest(
            f"{REGISTRY}/{self.repository}:{image.digest.replace(':', '-')}.sig",
            artifacts.document(oci.MANIFEST, config=artifacts.EMPTY.descriptor(),
                               layers=[layer.descriptor() | {"annotations": annotations}]),
            [artifacts.EMPTY, layer])

    def signature_file(self, image: oci.Image, number: int = 1) -> Path:
        return (self.lookaside / f"{self.repository}@{image.digest.replace(':', '=')}"
                / f"signature-{number}")

    def cosigned(self, *suffixes: str, repository: Optional[str] = None) -> str:
        """Pushes the image in tests/fixtures/cosign, with its tags that have these suffixes."""
        name = f"{REGISTRY}/{repository or self.repository}"
        artifacts.push_layout(COSIGN_LAYOUT, name, lambda tag: tag == "1" or tag[71:] in suffixes)
        return f"{name}:1"

    def verdicts(self, source: str, skopeo: str = DEBIANS_SKOPEO, **how: Any) -> tuple[bool, bool]:
        """Whether skopeo, and whether Brolga, takes the image under the policy in force."""
        theirs = self.cluster.run(
            [skopeo, "copy", "--src-tls-verify=false",
             source if source.startswith(("oci", "docker-archive")) else f"docker://{source}",
             f"dir:{self.stores.home}/copy"], check=False, **how)
        ours = self.stores.brolga("pull", source, check=False, **how)
        for done in theirs, ours:
            assert done.returncode == 0 or "rejected" in done.stderr, done
        return theirs.returncode == 0, ours.returncode == 0

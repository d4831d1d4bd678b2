"""Well-formed inputs for each fuzzer to start from. Each function may use a scratch directory."""

import base64
import io
import json
import os
import platform
import struct
import subprocess
import tarfile
from pathlib import Path
from typing import Callable, Iterator

Seeds = Iterator[bytes]
EXAMPLES = Path(__file__).parents[2] / "examples"
DIGEST = "sha256:" + "0123456789abcdef" * 4


def output_of(*argv: object) -> bytes:
    return subprocess.run(list(map(str, argv)), check=True, stdout=subprocess.PIPE).stdout


def packed(*words: bytes) -> bytes:
    return b"".join(struct.pack("<I", len(word)) + word for word in words)


def apptainer(scratch: Path) -> Seeds:
    yield from map(str.encode, [
        "--quiet|exec|--home|/h:/i|--bind|/a:/b:ro,/c\\,d|--pwd|/w|--nv|a.sif|sh|-c|true\n/e:/f",
        'run|--contain|--ipc|--cleanenv|--mount|type=bind,"source=/a,b",target=/b,readonly|a.sif',
        "exec|--net|--network|none|--pid|-B/a|--no-home|docker://a|true",
        "pull|--force|--name|a.sif|docker://a", "--version"])


def bytecode(scratch: Path) -> Seeds:
    yield (b"\xa7\r\r\n" + struct.pack("<III", 0, 7, 6) + b"code\xfa\x09/lib/b.py"
           + b"|b.cpython-311.opt-1.pyc")
    yield b"".join(struct.pack("<IHH6I", 5, 1, len(name), 0, 7, 100, 52, 10, 0) + name
                   for name in (b"a.pyc", b"b.pyc"))


def cdi(scratch: Path) -> Seeds:
    yield b"""kind: "nvidia.com/gpu"  # all
containerEdits:
  mounts:
  - {hostPath: '/a', options: [ro, bind]}
  - hostPath: /b
"""
    yield b'{"kind": "nvidia.com/gpu", "containerEdits": {"hooks": [{"path": "/a"}]}}'
    yield b"cuda>=12.4 brand=tesla,driver>=470,driver<471 arch!=8.0"


def containerfile(scratch: Path) -> Seeds:
    yield b"""ARG BASE=c TAG="1"
FROM --platform=linux/${TARGETARCH} ${BASE:-d} AS first
RUN --mount=type=bind,from=e:$TAG,target=/e <<-END
\tFROM nothing
\tEND
FROM \\
  # a comment
  'f'
COPY --from=first /a /b
COPY --from=extra /a /b
COPY --from=0 /a /b
"""
    yield b"\xef\xbb\xbf# escape=`\r\nfrom a`\r\nb as c\r\nONBUILD COPY --from=d . .\r\nFROM c"


def edf(scratch: Path) -> Seeds:
    yield from (path.read_bytes() for path in sorted(EXAMPLES.glob("*.toml")))
    yield b"""image = "a:${TAG:-1}"
mounts = ["${HOME}:/h:ro"]
devices = ["/dev/fuse"]
workdir = "/w"
[setup]
files = ["requirements.txt", "../b:c/d"]
run = ["pip install -r requirements.txt"]
[env]
PATH = "/a:$PATH"
[annotations]
com.hooks.cxi.enabled = true
"""


def elf(scratch: Path) -> Seeds:
    (scratch / "mpi.c").write_text('int puts(const char*);\n'
                                   'int MPI_Init(void) { return puts(""); }\n'
                                   'int main(void) { return MPI_Init(); }\n')
    (scratch / "versions").write_text("MPI_1 { global: MPI_Init; };\n")
    library = f"-shared -Wl,-soname,libmpi.so.12,--version-script={scratch}/versions,-rpath,/a:/b"
    for options in (f"{library},--hash-style=gnu", f"{library},--hash-style=sysv",
                    f"{library},--disable-new-dtags", "-pie"):
        output_of("cc", "-Os", "-s", "-fPIC", "-nostartfiles", *options.split(),
                  "-Wl,-e,main,--build-id,-z,noseparate-code,-z,norelro", scratch / "mpi.c",
                  "-o", scratch / "elf")
        yield (scratch / "elf").read_bytes()


def fuse(scratch: Path) -> Seeds:
    tree = scratch / "tree"
    (tree / "d").mkdir(parents=True)
    (tree / "blocks").write_bytes(b"a" * 9000 + bytes(8192) + b"b" * 30000)
    (tree / "d/tail").write_text("tail")
    (tree / "d/hard").hardlink_to(tree / "d/tail")
    (tree / "soft").symlink_to("blocks")
    for name in ("blocks", "d"):
        os.setxattr(tree / name, "user.a", b"b" * 20)
    for compressor in ("lz4", "zstd", "gzip"):
        # With plain tables, so that mutations reach their parsers.
        output_of("mksquashfs", tree, scratch / "image", "-noappend", "-nopad", "-quiet",
                  "-no-progress", "-mem", "64M", "-b", "4096", "-comp", compressor, "-noI", "-noX",
                  "-p", "null c 666 0 0 1 3")
        yield (scratch / "image").read_bytes()


def layer_index(scratch: Path) -> Seeds:
    """In the code of layer_index.cpp: one layer and one piece, then a file and a directory."""
    yield (b"\1\xc1k" + bytes([1, 9, 0, 1, 5]) + bytes([2, 0, 9, 0, 5, 1, 0, 1, 0]) + b"\xc1f"
           + bytes([1, 9, 0, 0, 0, 0, 3, 0]) + b"\xc3d/e")


def loader_cache(scratch: Path) -> Seeds:
    native = 0x0a03 if platform.machine() == "aarch64" else 0x0303
    entries = [("libz.so.1", native, 0), ("libmpi.so.12", native, 1 << 62),
               ("libmpi.so.12", native, 0), ("libmpi.so.2", 3, 0), ("libc.so.6", native, 0)]
    records = strings = b""
    for name, flags, hwcap in entries:
        path = 48 + 24 * len(entries) + len(strings)
        records += struct.pack("<iIIIQ", flags, path + len("/lib/"), path, 0, hwcap)
        strings += f"/lib/{name}\0".encode()
    header = struct.pack("<20sIIB19x", b"glibc-ld.so.cache1.1", len(entries), len(strings), 2)
    yield header + records + strings
    yield struct.pack("<12sI16x", b"ld.so-1.7.0", 1) + header + records + strings


def manifest(scratch: Path) -> Seeds:
    yield (EXAMPLES / "redis-pod.yaml").read_bytes()
    yield b"""\
kind: Pod
spec:
  restartPolicy: OnFailure
  initContainers:
  - &base {name: first, image: a, command: [a, $(B)], env: [{name: B, value: c}]}
  - {<<: *base, name: native, restartPolicy: Always, startupProbe: {tcpSocket: {port: 80}}}
  containers:
  - {name: main, image: a, labels: {run.sarus.join: true}, envFrom: [{configMapRef: {name: m}}]}
  - name: side
    image: b
    ports: [{name: web, containerPort: 80}]
    readinessProbe: {httpGet: {port: web, path: /, httpHeaders: [{name: A, value: b}]}}
    volumeMounts: [{name: v, mountPath: /v, subPath: x, readOnly: true}]
  volumes: [{name: v, configMap: {name: m, items: [{key: K, path: x/y}]}}]
---
{kind: ConfigMap, metadata: {name: m}, data: {K: v}, binaryData: {L: YQ==}}
"""
    yield b"1|p.yaml|p|main|1|v||/v|0|1|v|0|1|a|text|420|1|/h|Directory|p.yaml|3|0|30|/logs"


def mount(scratch: Path) -> Seeds:
    yield from map(str.encode, [
        "/data", "/a:/b:ro+nofail", "./in:./out:rbind,x-create=dir", "~/x:/x", "../../a:/b/../c",
        "tmpfs:/tmp", "umount:/sys", "a.sqsh:/a:sqsh", "$EMPTY", "${ODD}:/$$x:$FLAG", "/a:/b/$UP",
        "${NONE:-/a}:/j/${SLURM_JOB_ID}", "$SLURM_SUBMIT_DIR:/${SLURM_UP-${HOME}$}}"])


def parcel(scratch: Path) -> Seeds:
    yield struct.pack("<4IQIIQII", 0, 1, 0, 2, 5, 3, 0, 6, 2, 0) + b"abcde"


def record(scratch: Path) -> Seeds:
    yield struct.pack("<9I", 1, 38, 0xff0f, 2, 2, 0xffffffff, 1, 0, 5)


def reference(scratch: Path) -> Seeds:
    yield from map(str.encode, [
        "ubuntu", "a/b-c__d:1.0", f"example.org:5000/a:b@{DIGEST}", "docker://me@example.org#a/b",
        "[::1]:5000/a", "index.docker.io/a", "localhost/a", DIGEST, "./a.sqsh", "a.sif", "oci:d:t",
        "oci-archive:/a", "docker-archive:a", "containers-storage:a", "podman://a", "a@sha512:0"])


def request(scratch: Path) -> Seeds:
    def setting(value: object) -> dict[str, object]:
        return {"value": value, "at": [0, 1]}

    least = {"version": 1, "files": ["a.toml"], "entrypoint": setting(False),
             "writable": setting(True)}
    most = least | {
        "image": setting("example.org/a:${SLURM_JOB_ID}"), "workdir": setting("${W:-/w}"),
        "mounts": [{"kind": "bind", "source": "/%C3%A9", "target": "/b", "flags": ["ro"],
                    "at": [0, 2]}],
        "devices": [setting("/dev/fuse:/dev/f:rw"), setting("nvidia.com/gpu=all")],
        "env": {"PATH": setting("/a:$PATH"), "RANK": setting("$SLURM_PROCID")},
        "annotations": {"com.hooks.cxi.enabled": setting("true")}}
    fields = (f"digest={DIGEST} pin=0a name=n pull=never remap-root=1 store-variable=A=/b%20c "
              "job-option=--edf=a job-directory=/d")
    yield f"1 {json.dumps(least)}".encode()
    yield f"1 {fields} {json.dumps(most)}".encode()


def sif(scratch: Path) -> Seeds:
    def squashfs(name: str, files: dict[str, str], *options: str) -> bytes:
        for path, text in files.items():
            (scratch / name / path).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name / path).write_text(text)
        output_of("mksquashfs", scratch / name, scratch / "image", "-noappend", "-nopad", "-quiet",
                  "-no-progress", "-all-root", "-mem", "64M", *options)
        return (scratch / "image").read_bytes()

    def wrapped(filesystem: bytes) -> bytes:
        config = b'{"Entrypoint": ["/init"], "Env": ["A=1"], "WorkingDir": "/w"}'
        data = 128 + 2 * 585
        return (struct.pack("<32x10s3s3s40xQQ24x", b"SIF_MAGIC", b"01", b"02", 2, 128)
                + struct.pack("<I?12xQQ40x512s", 0x4006, True, data, len(config),
                              b"oci-config.json")
                + struct.pack("<I?12xQQ168xII376x", 0x4004, True, data + len(config),
                              len(filesystem), 1, 2) + config + filesystem)

    # Uncompressed, so that mutations reach the tables and the scripts.
    plain = ("-noI", "-noD", "-noF", "-noX")
    apptainer = {".singularity.d/runscript": "OCI_ENTRYPOINT='\"/init\"'\n",
                 ".singularity.d/env/10-a.sh": 'export A="${A:-"\\$1 x"}" # c\nB=$PATH:\'b\'\n',
                 ".singularity.d/env/90-b.sh": "export C=$(date)\n"}
    enroot = {"etc/environment": "A=1\nexport B='2'\n",
              "etc/rc": 'cd "/w" && unset OLDPWD || exit 1\nexec \'a\' "$@"\nexec \'a\' "b c"\n'}
    yield wrapped(squashfs("apptainer", apptainer, *plain))
    yield wrapped(squashfs("apptainer", apptainer, "-comp", "zstd"))
    yield squashfs("enroot", enroot, *plain, "-no-fragments")
    yield squashfs("enroot", enroot, "-comp", "lzo")
    yield squashfs("ours", {".brolga-image.json": '{"config": {"Cmd": ["a"]}}'}, *plain)


def slurm_arguments(scratch: Path) -> Seeds:
    yield from (b"-Oo|a|--export=ALL,A='b,c'|--excl|-K9|:|--output|b|--|cmd|:|-o",
                b"#!/bin/sh\n#SBATCH -o 'a b' --export=\"A\" # c\n#SBATCH hetjob\ntrue\n",
                b"brolga-option output 1 111\n")


def stored_records(scratch: Path) -> Seeds:
    digits = DIGEST.removeprefix("sha256:")
    for rest in ("running,1,h,t,job:c:7:0", "running,1,h,t,process:0a:7", "named,1,h,t,base:g",
                 "queued,1,h,t,cluster:c:0a:7", f"queued,1,h,{digits[:32]}"):
        yield f"{digits},{rest}".encode()
    texts = "cluster alias step job_name image digest file_version edf_name edf".split()
    image = {"id": digits, "layer": digits, "digest": DIGEST, "names": ["a/b:1"],
             "big-data-digests": {"manifest": DIGEST, "manifest-a": DIGEST}}
    entry = {"format": 1, "job": 7, "time": 9} | dict.fromkeys(texts, "a%C3%A9")
    for document in (entry, [image], {"config": {"digest": DIGEST}}):
        yield json.dumps(document).encode()
    changes = packed(b"changes", b"a", DIGEST.encode(), b"/a", b"1", packed(b"/b", b"/c"))
    yield b"hsqs%sbrolga-changes-1%016d" % (changes, len(changes))
    yield b"\2" + (bytes(96) + b"base.sqsh\0") * 2


def tar(scratch: Path) -> Seeds:
    def unsealed(archive: bytes) -> bytes:
        """tar.cpp fills in a checksum that starts with "?"."""
        blocks = [archive[at:at + 512] for at in range(0, len(archive), 512)]
        return b"".join(block[:148] + b"?" + block[149:] if block[257:262] == b"ustar" else block
                        for block in blocks if any(block))

    for layout in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        output = io.BytesIO()
        with tarfile.open(fileobj=output, mode="w", format=layout) as archive:
            file, link = tarfile.TarInfo("d" * 90 + "/../" + "f" * 20), tarfile.TarInfo("./link")
            file.size, file.pax_headers = 4, {"SCHILY.xattr.user.a": "b", "mtime": "1.5"}
            link.type = tarfile.SYMTYPE
            link.linkname = "t" * (9 if layout == tarfile.USTAR_FORMAT else 101)
            archive.addfile(link)
            archive.addfile(file, io.BytesIO(b"data"))
        yield unsealed(output.getvalue())
    (scratch / "sparse").write_bytes((bytes(1024) + b"x" * 512) * 5)
    for option in ("--format=gnu", "--sparse-version=0.0", "--sparse-version=0.1",
                   "--sparse-version=1.0"):
        with open(scratch / "sparse", "ab") as sparse:
            sparse.truncate(1 << 20)
        yield unsealed(output_of("tar", "-cS", "--hole-detection=raw", "--format=posix", option,
                                 "-C", scratch, "sparse"))


def trust(scratch: Path) -> Seeds:
    remap = {"type": "remapIdentity", "prefix": "example.org/a", "signedPrefix": "b.org"}
    exact = {"type": "exactReference", "dockerReference": "a:1"}
    statement = {"subject": [{"name": "a", "digest": {"sha256": "0a"}}],
                 "predicateType": "https://spdx.dev/Document", "predicate": {"spdxVersion": "2"}}
    envelope = {"payloadType": "application/vnd.in-toto+json", "signatures": [{"sig": "YQ=="}],
                "payload": base64.b64encode(json.dumps(statement).encode()).decode()}
    policy = {"default": [{"type": "reject"}], "transports": {"docker": {
        "": [{"type": "insecureAcceptAnything"}],
        "*.org": [{"type": "sigstoreSigned", "keyData": "YQ==", "signedIdentity": exact}],
        "example.org/a": [{"type": "signedBy", "keyType": "GPGKeys", "keyPaths": ["/k"],
                           "signedIdentity": remap}]}}}
    claim = {"optional": {}, "critical": {"type": "atomic container signature",
                                          "image": {"docker-manifest-digest": DIGEST},
                                          "identity": {"docker-reference": "a/b:1"}}}
    for document in (policy, claim, statement, envelope, {"dsseEnvelope": envelope}):
        yield json.dumps(document).encode()
    yield from (b"SPDXVersion: 2", b'<bom xmlns="http://cyclonedx.org/">')


FOR_FUZZER: dict[str, Callable[[Path], Seeds]] = {
    make.__name__: make
    for make in (apptainer, bytecode, cdi, containerfile, edf, elf, fuse, layer_index, loader_cache,
                 manifest, mount, parcel, record, reference, request, sif, slurm_arguments,
                 stored_records, tar, trust)}

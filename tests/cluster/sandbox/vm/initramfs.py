"""What makes the common disk one node: an initramfs that copies its configuration onto the disk."""

import lzma
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..layout import ADDRESSES, LOGIN, NODES, PROJECT, PROJECT_GROUP, SLURM_CONF, USERS
from . import remote

HERE = Path(__file__).parent
COPIED = (SLURM_CONF, SLURM_CONF.with_name("cgroup.conf"), SLURM_CONF.with_name("gres.conf"),
          Path("/etc/hosts"), Path("/etc/munge/munge.key"), Path("/etc/subuid"),
          Path("/etc/subgid"), Path("/etc/containers/registries.conf"))


def write(node: str, disk: Path, kernel: str, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        root = Path(work)
        shutil.copy(disk / "busybox", root)
        shutil.copy(HERE / "init.sh", root / "init")
        (root / "init").chmod(0o755)
        (root / "modules").mkdir()
        for module in (disk / kernel / "modules").iterdir():
            data = module.read_bytes()
            (root / "modules" / module.name.removesuffix(".xz")).write_bytes(
                lzma.decompress(data) if module.suffix == ".xz" else data)
        shutil.copytree(HERE / "node", root / "replace")
        for name, data in _files(node, kernel).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)
        with archive.open("wb") as output:
            subprocess.run(["cpio", "--quiet", "--create", "--format=newc"], cwd=root, check=True,
                           input="\n".join(str(path.relative_to(root))
                                           for path in sorted(root.rglob("*"))).encode(),
                           stdout=output)


def nfs_version(node: str, export: str, kernel: str) -> str:
    """Each node has its homes and its stores on different versions, and the other the reverse."""
    # Linux 6.12 reads with 4.2's READ_PLUS, which Debian 12's NFS-Ganesha answers wrongly.
    newer = "4.1" if kernel == "6.12" else "4.2"
    return (newer, "3")[(NODES.index(node) + (export == "/home")) % 2]


def _files(node: str, kernel: str) -> dict[str, bytes]:
    def accounts(database: str) -> str:
        return "".join(line for line in Path(database).read_text().splitlines(keepends=True)
                       if line.split(":")[0] in (*USERS, PROJECT_GROUP))

    mounts = [f"{LOGIN}:{path} {path} nfs vers={nfs_version(node, path, kernel)} 0 0"
              for path in ("/home", "/scratch")]
    mounts.append(f"checkout {PROJECT} 9p ro,trans=virtio,version=9p2000.L,_netdev 0 0")
    texts = {
        "address": ADDRESSES[node],
        "replace/etc/hostname": f"{node}\n",
        "each-boot/fstab": "".join(f"{line}\n" for line in mounts),
        "each-boot/auto.shared":
            f"* -vers={nfs_version(node, '/shared', kernel)} {LOGIN}:/shared/&\n",
        "replace/root/.ssh/authorized_keys": Path(f"{remote.KEY}.pub").read_text(),
        "append/etc/passwd": accounts("/etc/passwd"),
        "append/etc/group": accounts("/etc/group"),
    }
    return ({name: text.encode() for name, text in texts.items()}
            | {f"replace{path}": path.read_bytes() for path in COPIED})

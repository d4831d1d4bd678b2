"""Boots the guests, cuts their power and installs Brolga on them, from the login machine."""

import json
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple, Sequence

from tests.support.manual import admin_guide

from .. import daemons, linux
from ..layout import ADDRESSES, CONTROL, GUESTS, PROJECT
from . import emulator, file_server, initramfs, remote

SETTINGS = CONTROL / "guests.json"
DISKS = Path("/var/lib/guests")
WANTED_UNITS = ("soft-roce.service", "registry.socket")
# They would only cost time: nobody logs in, and every device that matters has its driver already.
MASKED_UNITS = """
apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service
fstrim.timer getty-static.service getty@tty1.service modprobe@.service podman.service podman.socket
podman-auto-update.service podman-auto-update.timer podman-restart.service serial-getty@.service
systemd-binfmt.service systemd-logind.service systemd-udev-trigger.service
""".split()


class Settings(NamedTuple):
    """What the host has prepared."""
    architecture: str
    disk: str
    kvm: bool
    package: str  # for the nodes
    login_package: str


def settings() -> Settings:
    return Settings(*json.loads(SETTINGS.read_text()))


def create(chosen: Settings, kernel: str) -> None:
    SETTINGS.write_text(json.dumps(chosen))
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", remote.KEY], check=True)
    file_server.start()
    DISKS.mkdir()
    for node in GUESTS:
        subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b",
                        Path(chosen.disk, "disk.img"), DISKS / f"{node}.qcow2"], check=True)
        subprocess.run(["ip", "-batch", "-"], check=True, text=True,
                       input=f"tuntap add name {node} mode tap\nlink set {node} master eth0 up\n")
    boot(GUESTS, kernel)


def kernel_of(node: str) -> str:
    """Empty while it is off."""
    record = CONTROL / f"{node}.kernel"
    return record.read_text() if record.exists() else ""


def use_kernel(kernel: str) -> None:
    """Restarts the guests that run another, or none."""
    if others := [node for node in GUESTS if kernel_of(node) != kernel]:
        for node in filter(kernel_of, others):
            remote.shell(node, "sync -f /")
            cut_power(node)
        boot(others, kernel)


def cut_power(node: str) -> None:
    linux.end_process(int((CONTROL / f"{node}.pid").read_text()), signal.SIGKILL)
    (CONTROL / f"{node}.kernel").unlink()
    subprocess.run([*remote.SSH, "-Oexit", node], capture_output=True)


def boot(nodes: Sequence[str], kernel: str) -> None:
    for node in nodes:
        initramfs.write(node, Path(settings().disk), kernel, DISKS / f"{node}.cpio")
        daemons.start(_emulator(node, kernel), f"{node}.log")
    for node in nodes:
        linux.wait_until(lambda: daemons.listens(22, ADDRESSES[node]), f"{node} to boot", 150)
        (CONTROL / f"{node}.kernel").write_text(kernel)
        daemons.start([*remote.SSH, "-MN", node], f"{node}.log")
    for node in nodes:
        linux.wait_until((CONTROL / f"ssh-{node}").exists, f"{node}'s SSH server")
        remote.shell(node, "systemctl is-system-running --wait || { systemctl --failed; false; }")
    daemons.wait_for_nodes()


def install(package: Path, login_package: Path) -> None:
    """On the nodes with the admin guide's command. The login machine has no package database."""
    script = (f"mkdir -p /root/package; cd /root/package; rm -f ./*; cat > {package.name}\n"
              + admin_guide("Installing")[0])
    remote.on_each(lambda node: remote.shell(node, script, package.read_bytes()))
    subprocess.run(["rm", "-rf", "/usr/libexec/brolga", "/usr/share/brolga",
                    *Path("/usr/lib/slurm").glob("spank_brolga*")], check=True)
    subprocess.run(["dpkg-deb", "--extract", login_package, "/"], check=True)


def _emulator(node: str, kernel: str) -> list[str]:
    chosen = settings()
    hardware_address = f"52:54:00:00:00:{GUESTS.index(node) + 1:02}"
    arguments = ["quiet", "net.ifnames=0", "mitigations=off", "init_on_alloc=0", "nowatchdog",
                 "cryptomgr.notests", "edd=off",
                 *(f"systemd.wants={unit}" for unit in WANTED_UNITS),
                 *(f"systemd.mask={unit}" for unit in MASKED_UNITS)]
    return [*emulator.command(chosen.architecture, chosen.kvm,
                              Path(chosen.disk, kernel, "vmlinuz"), arguments),
            "-initrd", f"{DISKS}/{node}.cpio", "-smp", "4", "-m", "3072",
            "-pidfile", f"{CONTROL}/{node}.pid", "-serial", "stdio", "-device", "virtio-rng-pci",
            "-drive", f"file={DISKS}/{node}.qcow2,if=virtio,cache=unsafe",
            "-netdev", f"tap,id=cluster,ifname={node},script=no,downscript=no",
            "-device", f"virtio-net-pci,netdev=cluster,romfile=,mac={hardware_address}",
            "-virtfs", f"local,path={PROJECT},mount_tag=checkout,security_model=none,readonly=on"]

"""QEMU's command line for each architecture, and whether KVM can run it."""

import os
import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

from .disk import USUAL_KERNEL, cached


class Architecture(NamedTuple):
    machine: str  # as uname gives it
    board: str
    emulated_cpu: str
    console: str


#: By Debian's names. Debian's ISA-L needs more than Nehalem has, and AVX is slow to emulate.
ARCHITECTURES = {"amd64": Architecture("x86_64", "pc", "Westmere", "ttyS0"),
                 "arm64": Architecture("aarch64", "virt", "neoverse-n1", "ttyAMA0")}


def command(architecture: str, kvm: bool, kernel: Path, arguments: list[str]) -> list[str]:
    """Boots `kernel` with no devices, and ends when the guest panics or restarts."""
    machine, board, emulated_cpu, console = ARCHITECTURES[architecture]
    # With one thread, a virtual CPU that spins on a lock gives way to the one that holds it.
    accelerator, cpu = ("kvm", "host") if kvm else ("tcg,thread=single", emulated_cpu)
    return [f"qemu-system-{machine}", "-nodefaults", "-no-user-config", "-no-reboot",
            "-display", "none", "-machine", board, "-accel", accelerator, "-cpu", cpu,
            "-kernel", str(kernel),
            "-append", " ".join([f"console={console}", "panic=-1", *arguments])]


def kvm_works(architecture: str, disk: Path) -> bool:
    """Some nested hypervisors open /dev/kvm and then hang a stock kernel, so one is tried, once
    for each boot of the host."""
    if ARCHITECTURES[architecture].machine != platform.machine() or not os.path.exists("/dev/kvm"):
        return False

    def probe(_: Path, result: Path) -> None:
        argv = command(architecture, True, disk / USUAL_KERNEL / "vmlinuz", [])
        said = subprocess.run(["timeout", "--signal=KILL", "10", *argv, "-m", "512", "-serial",
                               "stdio"], stdin=subprocess.DEVNULL, capture_output=True).stdout
        if b"Unable to mount root fs" in said:
            (result / "works").touch()

    boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    return (cached(f"vm-kvm-{boot}", probe) / "works").exists()

#!/usr/bin/env python3
"""Checks on real hardware what the hooks gave a container: CUDA, NCCL and libfabric.

Run one task for each GPU, in an environment with nccl.enabled and pytorch.enabled. It needs
Python and libnccl.so.2 in the image, and no compiler.
"""

import argparse
import ctypes
import os
import socket
import subprocess
import sys
import time
from typing import Any, Callable, Dict

RANK = int(os.environ.get("RANK", "0"))
SIZE = int(os.environ.get("WORLD_SIZE", "1"))

# Stores its second argument at its first. The driver compiles it, which needs its JIT libraries.
KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry store(.param .u64 where, .param .u32 what) {
    .reg .u64 %address;
    .reg .u32 %value;
    ld.param.u64 %address, [where];
    ld.param.u32 %value, [what];
    cvta.to.global.u64 %address, %address;
    st.global.u32 [%address], %value;
    ret;
}
"""


class Failure(Exception):
    pass


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def functions_of(name: str) -> Callable[..., None]:
    """Calls a library's functions by name; each must return 0."""
    library = ctypes.CDLL(name)

    def call(function: str, *arguments: Any) -> None:
        status = getattr(library, function)(*arguments)
        if status != 0:
            raise Failure(f"{function} gave error {status}")
    return call


def open_gpu() -> Callable[..., None]:
    cuda = functions_of("libcuda.so.1")
    count, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    cuda("cuInit", 0)
    cuda("cuDeviceGetCount", ctypes.byref(count))
    cuda("cuDeviceGet", ctypes.byref(device),
         int(os.environ.get("LOCAL_RANK", "0")) % max(count.value, 1))
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    cuda("cuCtxSetCurrent", context)
    return cuda


def allocate(cuda: Callable[..., None], words: int) -> ctypes.c_uint64:
    address = ctypes.c_uint64()
    cuda("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(4 * words))
    return address


def expect_first_word(cuda: Callable[..., None], address: ctypes.c_uint64, expected: int) -> None:
    word = ctypes.c_uint32()
    cuda("cuCtxSynchronize")
    cuda("cuMemcpyDtoH_v2", ctypes.byref(word), address, ctypes.c_size_t(4))
    if word.value != expected:
        raise Failure(f"the GPU gave {word.value} and not {expected}")


def check_cuda(_: argparse.Namespace) -> str:
    cuda = open_gpu()
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    cuda("cuModuleLoadData", ctypes.byref(module), KERNEL)
    cuda("cuModuleGetFunction", ctypes.byref(kernel), module, b"store")
    address, value = allocate(cuda, 1), ctypes.c_uint32(42)
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(address), ctypes.addressof(value))
    cuda("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
    expect_first_word(cuda, address, 42)
    return "a kernel ran"


def share(data: bytes) -> bytes:
    """Rank 0's bytes, on every rank."""
    if SIZE == 1:
        return data
    port = int(os.environ["MASTER_PORT"])
    if RANK == 0:
        with socket.create_server(("", port), backlog=SIZE) as server:
            server.settimeout(60)
            for _ in range(SIZE - 1):
                with server.accept()[0] as peer:
                    peer.sendall(data)
        return data
    for _ in range(600):
        try:
            with socket.create_connection((os.environ["MASTER_ADDR"], port), 60) as first:
                return first.makefile("rb").read()
        except ConnectionRefusedError:
            time.sleep(0.1)
    raise Failure("rank 0 did not answer")


def check_nccl(_: argparse.Namespace) -> str:
    cuda, nccl = open_gpu(), functions_of("libnccl.so.2")
    identity, group = UniqueId(), ctypes.c_void_p()
    if RANK == 0:
        nccl("ncclGetUniqueId", ctypes.byref(identity))
    nccl("ncclCommInitRank", ctypes.byref(group), SIZE,
         UniqueId.from_buffer_copy(share(bytes(identity))), RANK)
    words, rounds, int32, add = 64 << 20, 10, 2, 0
    mine, sums = allocate(cuda, words), allocate(cuda, words)
    cuda("cuMemsetD32_v2", mine, RANK + 1, ctypes.c_size_t(words))
    times = []
    for _round in range(rounds):
        start = time.monotonic()
        nccl("ncclAllReduce", mine, sums, ctypes.c_size_t(words), int32, add, group, None)
        expect_first_word(cuda, sums, SIZE * (SIZE + 1) // 2)
        times.append(time.monotonic() - start)
    nccl("ncclCommDestroy", group)
    return f"an all-reduce of 256 MiB among {SIZE} ran at {4 * words / min(times) / 1e9:.1f} GB/s"


def check_fabric(options: argparse.Namespace) -> str:
    provider = str(options.provider)
    done = subprocess.run(["fi_info", "-p", provider], capture_output=True, text=True, timeout=60)
    if done.returncode != 0:
        raise Failure(f"fi_info finds no {provider} provider: {done.stderr.strip()}")
    return provider


CHECKS: Dict[str, Callable[[argparse.Namespace], str]] = {
    "cuda": check_cuda, "nccl": check_nccl, "fabric": check_fabric}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", default=os.environ.get("FI_PROVIDER", "cxi"))
    parser.add_argument("--skip", action="append", choices=list(CHECKS), default=[])
    options = parser.parse_args()
    status = 0
    for name, check in CHECKS.items():
        try:
            if name not in options.skip:
                print(f"rank {RANK}: ok {name}: {check(options)}", flush=True)
        except (Failure, OSError, subprocess.TimeoutExpired) as failure:
            print(f"rank {RANK}: FAILED {name}: {failure}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())

"""busybox with Debian 11's glibc 2.31, MPICH 3.4, Open MPI 4.1.0, PMIx 4.0 and libfabric 1.11.

Built on those: /bin/probe, /bin/which-mpich and /bin/which-openmpi.
"""

import shutil
from pathlib import Path

from tests.support import images, oci
from tests.support.images import call
from tests.support.packages import download_debian

PROBE = Path(__file__).with_name("probe.c")
WHICH_MPI = Path(__file__).with_name("which_mpi.c")
INPUTS = [PROBE, WHICH_MPI, Path("/bin/busybox")]

RUN = ["libc6", "libgcc-s1", "zlib1g", "libmpich12", "libopenmpi3", "libhwloc15", "libudev1",
       "libevent-core-2.1-7", "libevent-pthreads-2.1-7", "libfabric1", "libpmix2"]
BUILD = ["libc6-dev", "libmpich-dev", "libopenmpi-dev"]


def build(work: Path) -> oci.Image:
    download_debian(work, "bullseye", "main", *RUN, *BUILD)
    root, headers = work / "root", work / "headers"
    for package in (*RUN, *BUILD):
        archive, = work.glob(f"{package}_*.deb")
        call("dpkg-deb", "--extract", archive, root if package in RUN else headers)
    shutil.rmtree(root / "usr/share/doc")
    # The components whose libraries are left out, munge's among them.
    for part in ("ofi", "ucx", "uct", "openib", "psm", "usnic", "netlink", "munge", "curl"):
        for component in root.glob(f"usr/lib/**/mca_*{part}*.so"):
            component.unlink()
    (root / "bin").mkdir()

    def one(tree: Path, pattern: str) -> Path:
        return next(path for path in sorted(tree.glob(pattern)) if path.is_file())

    def link(name: str, source: Path, *more: object) -> None:
        start = one(headers, "usr/lib/*/Scrt1.o").parent
        call("gcc", "-O2", "-std=gnu11", f"-B{start}", "-nodefaultlibs", "-fno-stack-protector",
             source, *more, one(root, "lib/*/libc-2.*.so"), start / "libc_nonshared.a",
             "-Wl,--allow-shlib-undefined", "-o", root / "bin" / name)

    link("probe", PROBE, one(root, "lib/*/libdl-2.*.so"))
    for name, soname in (("mpich", "libmpich.so.12"), ("openmpi", "libmpi.so.40")):
        link(f"which-{name}", WHICH_MPI, f"-I{one(headers, f'**/{name}/**/mpi.h').parent}",
             one(root, f"usr/lib/*/{soname}"))
    call("ldconfig", "-r", root)
    return images.load("busybox").extend(oci.layer(root))

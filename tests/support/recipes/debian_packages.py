"""A minimal Debian whose apt has a repository in the image, with fifty packages of many kinds."""

import shutil
from pathlib import Path

from tests.support import debian, oci
from tests.support.images import call

PACKAGES = """
    apache2 at bind9 build-essential ca-certificates chrony cmake cron curl dbus
    default-jre-headless emacs-nox exim4-daemon-light fontconfig fuse3 gdb git gnupg graphviz
    iputils-ping libhdf5-dev locales logrotate man-db mariadb-server memcached munge nfs-common
    nginx nodejs openmpi-bin openssh-server polkitd postfix postgresql python3-numpy python3-pip
    r-base-core rdma-core redis-server rpm rsync ruby screen slurm-client sudo systemd tzdata udev
    vim
""".split()
INPUTS = [debian.__file__]


def build(work: Path) -> oci.Image:
    system = debian.Debian(work)
    # One at a time, as some conflict with others.
    for package in PACKAGES:
        system.run("apt-get", "install", "--yes", "--no-install-recommends", "--download-only",
                   package)
    repository = system.root / "srv/packages"
    repository.mkdir()
    for file in (system.root / "var/cache/apt/archives").glob("*.deb"):
        # apt would decode a "%" in the name.
        file.rename(repository / file.name.replace("%", "_"))
    (repository / "Packages").write_text(call("env", "-C", repository, "dpkg-scanpackages", "."))
    shutil.rmtree(system.root / "var/lib/apt/lists")
    (system.root / "etc/apt/sources.list").write_text("deb [trusted=yes] copy:/srv/packages ./\n")
    system.commit()
    return oci.Image(system.layers, Cmd=["bash"])

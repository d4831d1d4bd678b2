from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack.package import depends_on, license, version


class SquashfsToolsNg(AutotoolsPackage):
    """libsquashfs, for which Spack has no recipe of its own."""

    homepage = "https://infraroot.at/projects/squashfs-tools-ng/index.html"
    url = "https://infraroot.at/pub/squashfs/squashfs-tools-ng-1.2.0.tar.xz"

    license("LGPL-3.0-or-later AND GPL-3.0-or-later")

    version("1.2.0", sha256="d736076095d584975640a78cd1554ce15ccbdebdd73d779b7d1ec8004832b7e7")

    depends_on("c", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("lz4")
    depends_on("xz")
    depends_on("zlib-api")
    depends_on("zstd")

    def configure_args(self) -> list[str]:
        return ["--without-tools"]

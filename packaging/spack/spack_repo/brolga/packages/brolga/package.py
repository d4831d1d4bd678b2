from pathlib import Path

from spack_repo.builtin.build_systems.cmake import CMakePackage

from spack.package import conflicts, depends_on, license, variant, version


class Brolga(CMakePackage):
    """Runs Slurm jobs in containers, on rootless Podman."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT")

    version("main", branch="main")

    variant("slurm", default=True, description="Build the SPANK plugin")

    depends_on("cxx", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("cli11@2.1:")
    depends_on("curl")
    depends_on("fmt@8: +shared")
    depends_on("libisal")
    depends_on("lzo")
    depends_on("zlib-api")
    depends_on("nlohmann-json")
    depends_on("openssl@3:")
    depends_on("squashfs-tools-ng@1.2:")
    depends_on("tomlplusplus")
    depends_on("yaml-cpp")
    depends_on("zstd")
    depends_on("slurm", when="+slurm")

    conflicts("%gcc@:10", msg="Brolga needs C++20")

    def cmake_args(self) -> list[str]:
        return [
            self.define_from_variant("BROLGA_WITH_SLURM", "slurm"),
            self.define("BROLGA_TESTS", False),
        ]

"""The site's choice of compressor, and stores that hold images of several."""

import random

from tests.support import oci


def test_a_rebuild_reuses_the_relative_that_has_its_compressor(cluster, stores):
    base, middle, top = (oci.layer({f"file{seed}": random.Random(seed).randbytes(200_000).hex()})
                         for seed in range(3))

    def pull(tag, *layers):
        """The new file's compressor, and whether it has another's blocks."""
        name = cluster.push(oci.Image(layers), tag)
        said = stores.brolga("pull", name).stderr
        with open(stores.inspect(name)["path"], "rb") as file:
            compressor_id = file.read(21)[20]
        return {5: "lz4", 6: "zstd"}[compressor_id], "reused" in said

    assert pull("base", base) == ("lz4", False)
    configuration = cluster.site('[images]\ncompressor = "zstd"\n')
    assert pull("middle", base, middle) == ("zstd", False)
    configuration.write_text("")
    assert pull("top", base, middle, top) == ("lz4", True)


def test_an_unknown_compressor(cluster):
    configuration = cluster.site('[images]\ncompressor = "zst"\n')
    refused = cluster.run(["brolga", "images"], check=False)
    assert refused.returncode == 1
    assert f"{configuration}:2" in refused.stderr and "zstd" in refused.stderr

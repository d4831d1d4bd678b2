"""How long a user waits for `brolga render`, beside a small tool that does nothing."""

from .harness import Bench


def run(bench: Bench) -> None:
    bench.edf(name="base.toml", image="${SCRATCH}/torch.sqsh", mounts=["/scratch", "~:/myhome:ro"],
              annotations={"com.hooks.aws_ofi_nccl": {"enabled": "true", "variant": "cuda12"}})
    edf = bench.edf(base_environment="./base.toml", workdir="${SCRATCH}",
                    env={"PATH": "${PATH}:/x", **{f"FI_SETTING_{n}": str(n) for n in range(20)}})
    results = bench.compare("An EDF with one base and 21 variables, warm caches", {
        "brolga render": bench.command(["brolga", "render", edf]),
        "curl --version": bench.command(["curl", "--version"]),
    }, repetitions=100)
    bench.figure("render, as a multiple of curl --version",
                 results["brolga render"].median / results["curl --version"].median, "x", at_most=1)

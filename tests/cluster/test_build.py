"""brolga build, on a login node with a shared home and no session."""

import json

from tests.support import artifacts, oci

from .sandbox import machines
from .sandbox.layout import LOGIN, REGISTRY
from .signing import ACCEPT, REJECT, Signing


def builder(cluster, user):
    """A new home, and the arguments with which the user runs in it."""
    home = cluster.mkdir(f"home-{user}", user)
    how = {"user": user, "env": {"HOME": home, "EDF_IMAGESTORE": home / "store",
                                 "XDG_RUNTIME_DIR": "/run/user/absent"}}
    return home, how


def push_with_history(cluster, image):
    """Podman builds in several steps only on an image whose history lists its layers."""
    history = [{"created": "2020-01-01T00:00:00Z"}] * len(image.layers)
    config = oci.Blob(oci.CONFIG, json.dumps(
        json.loads(image.config.content) | {"history": history}).encode())
    name = cluster.push(image)
    oci.push_manifest(name, artifacts.document(
        oci.MANIFEST, config=config.descriptor(),
        layers=[each.blob.descriptor() for each in image.layers]), [config])
    return name


def test_from_containerfile_to_job(cluster, stores, user):
    home, how = builder(cluster, user)
    owned = oci.layer({"owned": oci.Entry(b"by another user\n", owner=1234)})
    base = push_with_history(cluster, cluster.load_image("busybox").extend(owned))
    cluster.write("app/greeting", "hello\n")
    cluster.write("app/Containerfile", f"FROM {base}\nCOPY greeting /\nARG WHO\n"
                  "ENV BUILT=$WHO\n")
    job = ["srun", "-N2", "--container-image=app", "sh", "-c", "echo $BUILT $(cat /greeting)"]

    built = stores.brolga("build", "-t", "app", "--build-arg", "WHO=first", ".",
                          cwd=cluster.dir / "app", **how)
    shown = stores.inspect("app", **how)
    assert built.stdout == f"app:latest {shown['digest']}\n"
    assert shown["origin"] == f"build:{cluster.dir}/app"
    assert cluster.run(job, **how).stdout == "first hello\n" * 2
    workspace = machines.path_on(LOGIN, f"/var/tmp/brolga-build-{home.stat().st_uid}")
    assert workspace.is_dir()
    assert not list(home.glob(".local/share/containers/storage/overlay*/*"))

    again = stores.brolga("build", "-t", "app", "-t", "team/app:2", "--build-arg=WHO=second",
                          "--clean", "app", "--", "--label=made=here", **how)
    assert "Using cache" in again.stderr
    assert cluster.run(job, **how).stdout == "second hello\n" * 2
    assert stores.inspect("team/app:2", **how)["config"]["config"]["Labels"]["made"] == "here"
    stores.brolga("gc", "--force", **how)
    assert stores.names(**how) == ["app:latest", "team/app:2"] and len(stores.images(**how)) == 1
    assert not workspace.exists()


def test_it_says_when_ids_are_what_is_missing(cluster, stores, user):
    _, how = builder(cluster, user)
    base = cluster.image("busybox")
    cluster.write("Containerfile", f"FROM {base}\nRUN touch /mine && chown 42:42 /mine\n")
    done = stores.brolga("build", "--clean", "-t", "app", check=False, **how)
    if user == "bob":
        assert done.returncode == 1 and "bob has no subordinate ids in /etc/subuid" in done.stderr
        assert "not permitted" in done.stderr or "chown: /mine" in done.stderr
        assert stores.images(**how) == []
        return
    assert done.returncode == 0, done
    cluster.run(["srun", "--container-image=app", "test", "-f", "/mine"], **how)
    cluster.write("Containerfile", f"FROM {base}\nRUN echo it broke; false\n")
    message = stores.refused("build", "--clean", "-t", "app", **how)
    assert "it broke" in message and "subordinate" not in message
    assert stores.inspect("app", **how)["digest"] in done.stdout


def test_the_policy_judges_the_base_and_not_the_result(cluster, stores):
    _, how = builder(cluster, "alice")
    cluster.write("Containerfile", f"FROM {cluster.image('busybox')}\nENV A=b\n")
    signing = Signing(stores)
    signing.policy(REJECT)
    assert "rejected by policy" in stores.refused("build", "--clean", "-t", "app", **how)
    signing.policy(REJECT, docker={REGISTRY: [ACCEPT]})
    stores.brolga("build", "--clean", "-t", "app", **how)


def test_mistakes_are_found_before_the_build(cluster, stores):
    assert "lower case" in stores.refused("build", "-t", "App")
    assert "not a writable directory" in stores.refused("build", "-t", "app", "--storage=/usr")
    taken = cluster.mkdir("shared/brolga-build-42002", "alice", 0o777)
    taken.parent.chmod(0o1777)
    assert "yours alone" in stores.refused("build", "-t", "app", "--storage", taken.parent)

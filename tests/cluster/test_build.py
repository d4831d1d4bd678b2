"""brolga build, as users with and without subordinate ids, with a shared home and no session."""

import signal
from pathlib import Path

import pytest

from tests.support import oci
from tests.support.apt_repository import Repository

from .harness import wait_until
from .sandbox import machines
from .sandbox.layout import LOGIN, REGISTRY
from .signing import ACCEPT, REJECT, Signing
from .stores import noise, read_member
from .test_conversion import sif_file


class Builder:
    """Builds the directory "app" with a cache and a store of the test's own."""

    def __init__(self, stores, user="bob"):
        self.stores, self.cluster = stores, stores.cluster
        self.home = self.cluster.mkdir(f"home-{user}", user)
        self.store = self.home / "store"
        self.storage = self.cluster.mkdir(f"storage-{user}", user)
        self.how = {"user": user, "env": {"HOME": self.home, "EDF_IMAGESTORE": self.store,
                                          "XDG_RUNTIME_DIR": "/run/user/absent"}}

    def argv(self, containerfile, *options):
        self.cluster.write("app/Containerfile", containerfile)
        return ["brolga", "build", "--storage", self.storage, "-t", "app", "app", *options]

    def build(self, containerfile, *options, **how):
        return self.cluster.run(self.argv(containerfile, *options), **self.how, **how)

    def refused(self, containerfile, *options):
        done = self.build(containerfile, *options, check=False)
        assert (done.returncode, done.stdout) == (1, ""), done
        return done.stderr

    def brolga(self, *words):
        return self.stores.brolga(*words, **self.how).stdout

    def says(self, script, image="app"):
        return self.cluster.run(["srun", f"--container-image={image}", "sh", "-c", script],
                                **self.how).stdout

    def stored_bytes(self):
        return sum(file.stat().st_size for file in self.stores.files(self.store))

    def working_containers(self):
        return list(self.storage.glob("*/podman/overlay-containers/*/userdata"))


@pytest.fixture
def builder(stores):
    return Builder(stores)


@pytest.fixture
def busybox(cluster):
    return f"FROM {cluster.image('busybox')}\n"


def test_from_containerfile_to_job(cluster, stores, user):
    how = Builder(stores, user).how
    owned = oci.layer({"owned": oci.Entry(b"by another user\n", owner=1234)})
    base = cluster.push(cluster.load_image("busybox").extend(owned))
    cluster.write("app/greeting", "hello\n")
    cluster.write("app/Dockerfile", f"FROM {base}\nCOPY greeting /\nARG WHO\nENV BUILT=$WHO\n")
    job = ["srun", "-N2", "--container-image=app", "sh", "-c", "echo $BUILT $(cat /greeting)"]

    built = stores.brolga("build", "-t", "app", "--build-arg", "WHO=first", ".",
                          cwd=cluster.dir / "app", **how)
    shown = stores.inspect("app", **how)
    assert built.stdout == f"app:latest {shown['digest']}\n"
    assert shown["origin"] == f"build:{cluster.dir}/app"
    assert cluster.run(job, **how).stdout == "first hello\n" * 2
    home = how["env"]["HOME"]
    workspace = machines.path_on(LOGIN, f"/var/tmp/brolga-build-{home.stat().st_uid}")
    assert workspace.is_dir()
    assert not (home / ".local/share/containers").exists()

    again = stores.brolga("build", "-t", "app", "-t", "team/app:2", "--build-arg=WHO=second",
                          "--clean", "app", "--", "--label=made=here", **how)
    assert "Using cache" in again.stderr
    assert cluster.run(job, **how).stdout == "second hello\n" * 2
    assert stores.inspect("team/app:2", **how)["config"]["config"]["Labels"]["made"] == "here"
    assert stores.removed("gc", "--force", **how) == [shown["digest"]]
    assert stores.names(**how) == ["app:latest", base, "team/app:2"]
    assert not workspace.exists()
    cluster.assert_clean()


@pytest.mark.parametrize("launcher", [[], ["srun", "-w", "node1"]], ids=["login", "job"])
def test_run_installs_packages_and_changes_users(cluster, builder, launcher):
    with Repository(cluster.dir / "repository") as repository:
        base = cluster.push(repository.client(cluster.load_image("mpi")))
        cluster.write("app/requirements.txt", "answer\n")
        cluster.run(launcher + builder.argv(f"""FROM {base}
SHELL ["/bin/bash", "-c"]
RUN apt-get update && apt-get install -y greeter && [[ -e /var/lib/greeter/state ]]
RUN useradd --create-home app && chown -R app:app /opt/mpi
COPY --chown=app:app requirements.txt /src/
RUN pip install -r /src/requirements.txt
USER app
WORKDIR /work
RUN echo $HOME > home
"""), **builder.how, timeout=300)
    assert builder.says("greet; python3 -c 'import answer; print(answer.VALUE)'; cat /work/home"
                        ) == "greetings\n42\n/home/app\n"
    assert "APT_CONFIG" not in builder.brolga("inspect", "app")
    cluster.assert_clean()


def test_stages_take_stored_names_files_and_layouts_with_no_registry(cluster, builder):
    image = cluster.load_image("busybox")
    ballast = oci.layer({"ballast": noise(20 << 20), "old/file": "old\n"})
    builder.brolga("pull", "--name", "base", cluster.push(image.extend(ballast, Env=["A=base"])))
    cluster.mkdir("app")
    cluster.write("app/.dockerignore", "secret\n")
    cluster.write("app/secret", "")
    tools = image.extend(oci.layer({"tool": "from a file\n"})).write_layout(cluster.dir / "tools")
    cluster.run(["brolga", "convert", f"oci:{tools}", "app/tools.sqsh"])
    oci.Image([oci.layer({"data": "from a layout\n"})]).write_layout(cluster.dir / "data")
    requests, before = len(cluster.registry_requests()), builder.stored_bytes()

    builder.build("""ARG BASE=base
FROM localhost:5000/never-wanted AS unused
FROM ./tools.sqsh AS base-tools
COPY . /context
RUN ls /context | cat /tool - > /made
FROM ${BASE} AS base
RUN rm -r /old /bin/vi && mkdir /old && touch /old/new
FROM base
COPY --from=base-tools /made /
COPY --from=oci:../data /data /
RUN --mount=from=./tools.sqsh,target=/mounted cat /mounted/tool >> /data
""")
    assert builder.says("cat /made /data; ls /old; test -e /bin/vi || echo $A") == (
        "from a file\nContainerfile\ntools.sqsh\nfrom a layout\nfrom a file\nnew\nbase\n")
    assert len(cluster.registry_requests()) == requests
    assert builder.stored_bytes() - before < 4 << 20
    assert sum(file.lstat().st_size for file in builder.stores.files(builder.storage)) < 8 << 20

    builder.build("FROM app\nRUN echo again >> /data\n")
    assert builder.says("tail -n 2 /data") == "from a file\nagain\n"
    builder.brolga("verify")


def test_the_result_outlasts_the_file_that_it_was_built_on(cluster, builder):
    file = cluster.dir / "base.sqsh"
    for version in ("one", "two"):
        image = cluster.load_image("busybox").extend(oci.layer({"version": version}))
        cluster.run(["brolga", "convert", "--force", cluster.push(image, version), file])
        builder.build(f"FROM {file}\nRUN cp /version /seen\n")
        file.unlink()
        builder.brolga("gc", "--force")
        assert builder.says("cat /version /seen") == version * 2


def test_a_sifs_scripts_still_run_in_what_is_built_on_it(cluster, builder):
    builder.build(f"FROM {sif_file(cluster)}\nRUN echo $LATER > /seen\n")
    assert builder.says("echo $WHO; cat /seen") == "the image\nthe image\n"


def test_an_image_for_other_nodes_may_have_stages_that_run_here(cluster, builder):
    other = "s390x"
    base = f"{REGISTRY}/two-platforms"
    oci.push_index(base, [cluster.load_image("busybox"),
                          oci.Image([oci.layer({"for": other})], other)])
    builder.build(f"FROM --platform=$BUILDPLATFORM {base} AS tools\nARG TARGETARCH\n"
                  f"RUN echo $TARGETARCH > /made\nFROM {base}\nCOPY --from=tools /made /\n",
                  f"--platform=linux/{other}")
    builder.brolga("convert", f"--platform=linux/{other}", "app", "app.sqsh")
    assert [read_member(cluster.dir / "app.sqsh", name) for name in ("for", "made")] == [
        other, other + "\n"]


@pytest.mark.parametrize("text, options", [("FROM scratch\nCOPY --from={} / /\n", []),
                                           ("FROM {}\nRUN true\n", ["--", "--squash-all"]),
                                           ("FROM {}\nRUN true\n", ["--", "--layers=false"]),
                                           ("FROM {}\n", [])])
def test_the_base_is_in_the_result_however_it_is_made(cluster, builder, text, options):
    builder.build(text.format(cluster.image("busybox")), *options)
    assert builder.says("head -n 1 /etc/os-release") == "ID=busybox\n"


def test_a_rebuild_costs_the_size_of_its_change(cluster, builder, busybox):
    text = busybox + "RUN head -c 20000000 /dev/urandom > /large\nRUN sleep 1\nCOPY small /\n"
    growth, sums = [], set()
    for version in range(4):
        cluster.write("app/small", f"version {version}")
        before = builder.stored_bytes()
        built = builder.build(text)
        growth.append(builder.stored_bytes() - before)
        assert builder.says("cat /small") == f"version {version}"
        sums.add(builder.says("md5sum /large"))
    assert len(sums) == 1 and max(growth[2:]) < 200_000
    assert builder.build(text).stdout == built.stdout

    history = builder.stores.inspect("app", **builder.how)["config"]["history"]
    assert len(history) == 4 and "COPY" in history[3]["created_by"]

    # The cache outlasts the images.
    builder.brolga("rmi", "app")
    builder.brolga("gc", "--force")
    assert builder.stored_bytes() < 4 << 20
    assert builder.build(text).stdout == built.stdout
    assert builder.says("md5sum /large") in sums


def test_a_moved_tag_is_followed_when_asked(cluster, builder):
    def push(version):
        return cluster.push(cluster.load_image("busybox").extend(oci.layer({"version": version})))

    text = f"FROM {push('one')}\nRUN cp /version /seen\n"
    builder.build(text)
    push("two")
    for options, version in ([], "one"), (["--pull=newer"], "two"):
        builder.build(text, *options)
        assert builder.says("cat /seen") == version


def test_a_shared_store_gets_the_result_and_no_stages_base(cluster, builder, busybox):
    private = cluster.push(oci.Image([oci.layer({"wanted": "wanted", "token": "a-private-token"})]))
    shared = cluster.mkdir("shared")
    builder.build(f"{busybox}COPY --from={private} /wanted /\n", "--store", shared, "--share=all")
    assert not any(b"a-private-token" in file.read_bytes() for file in builder.stores.files(shared))
    cluster.site(f'[images]\nsite_stores = ["{shared}"]\n')
    alice = Builder(builder.stores, "alice")
    assert alice.says("cat /wanted") == "wanted"


def test_root_builds_for_a_site_store(cluster, stores, busybox):
    root = Builder(stores, "root")
    root.build(busybox + "RUN chown 7:7 /etc && echo built > /note\n",
               "--store", root.home / "site", "--share=all")
    cluster.site(f'[images]\nsite_stores = ["{root.home}/site"]\n')
    assert Builder(stores).says("cat /note") == "built\n"


def test_a_step_stays_in_its_cgroup_on_a_version_2_node(cluster, builder, busybox):
    if not Path("/sys/fs/cgroup/unified/cgroup.procs").exists():
        pytest.skip("needs a hybrid host, whose version 2 tree a node can be shown alone")
    cluster.cover("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "node1")
    build = cluster.start(builder.argv(busybox + "RUN sleep 2\n"), node="node1", **builder.how)
    wait_until(lambda: cluster.processes("sleep"), "the step")
    assert len({Path(f"/proc/{pid}/cgroup").read_text()
                for pid in (build.pid, cluster.processes("sleep")[0].pid)}) == 1
    assert build.wait() == 0


def test_policy_json_judges_the_base_and_not_the_result(builder, busybox):
    signing = Signing(builder.stores)
    signing.policy(REJECT)
    assert "Containerfile:1: " in builder.refused(busybox)
    assert builder.stores.images(**builder.how) == []
    signing.policy(REJECT, docker={REGISTRY: [ACCEPT]})
    builder.build(busybox + "RUN true\n")


def test_the_sites_rules_on_images_apply_to_every_base(cluster, builder, busybox):
    base = cluster.image("busybox")
    cluster.run(["brolga", "convert", base, "base.sqsh"])
    cluster.site(f'[policy]\nallowed_registries = ["{base.split(":latest")[0]}"]\n'
                 "allow_image_files = false\n")
    assert "Containerfile:2: this site does not allow the image" in builder.refused(
        f"{busybox}COPY --from={REGISTRY}/other /a /\n")
    assert "does not allow local images" in builder.refused("FROM ../base.sqsh\n")
    builder.build(busybox)
    # Podman fetches nothing by itself.
    requests = len(cluster.registry_requests())
    builder.refused(busybox, "--", f"--from={cluster.image('static')}")
    assert not any("static" in str(request) for request in cluster.registry_requests()[requests:]
                   if "GET" in str(request))

    cluster.site("[policy]\nrequire_site_images = true\n")
    assert "this site runs only" in builder.refused(busybox)


def test_a_failure_shows_its_output_and_keeps_the_name(builder, busybox):
    built = builder.build(busybox + "RUN echo good > /note\n")
    message = builder.refused(busybox + "RUN echo it $((6 * 7)) broke; false\n")
    assert "it 42 broke" in message and "Podman could not build" in message
    assert builder.stores.inspect("app", **builder.how)["digest"] in built.stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_build_leaves_no_process_and_the_next_tidies_up(cluster, builder, busybox, number):
    build = cluster.start(builder.argv(busybox + "RUN setsid sleep 600 & sleep 600\n"),
                          **builder.how)
    wait_until(lambda: len(cluster.processes("sleep")) == 2, "the step")
    build.send_signal(number)
    assert build.wait() == -number
    cluster.assert_clean()
    assert builder.working_containers()
    builder.build(busybox + "RUN true\n")
    assert not builder.working_containers() and not list(builder.storage.glob("*/builds/*"))


def test_builds_share_the_cache_and_none_deletes_it_under_another(cluster, builder, busybox):
    gate = cluster.mkdir("gate")
    slow = cluster.start(builder.argv(
        busybox + "RUN until [ -e /gate/open ]; do sleep 0.1; done; echo slow > /note\n",
        "--", f"--volume={gate}:/gate"), **builder.how)
    wait_until(lambda: cluster.processes("sleep"), "the step")
    quick = builder.build(busybox + "RUN echo quick > /note\n", "--clean")
    assert "another build is using it" in quick.stderr
    assert builder.says("cat /note") == "quick\n"
    (gate / "open").touch()
    assert slow.wait() == 0
    assert builder.says("cat /note") == "slow\n"


def test_secrets_and_cache_mounts(cluster, builder, busybox):
    token = cluster.write("token", "a-private-token")
    text = busybox + ("RUN --mount=type=secret,id=token --mount=type=cache,target=/cache "
                      "wc -c < /run/secrets/token >> /cache/log && cp /cache/log /log\n")
    for _ in range(2):
        builder.build(text, "--no-cache", "--", f"--secret=id=token,src={token}")
    assert builder.says("cat /log") == "15\n15\n"
    assert not any(b"a-private-token" in file.read_bytes()
                   for file in builder.stores.files(builder.store))


def test_mistakes_are_found_before_the_build(cluster, stores, builder, busybox):
    assert "lower case" in stores.refused("build", "-t", "App")
    assert "not a writable directory" in stores.refused("build", "-t", "app", "--storage=/usr")
    taken = cluster.mkdir("shared/brolga-build-42002", "alice", 0o777)
    taken.parent.chmod(0o1777)
    assert "yours alone" in stores.refused("build", "-t", "app", "--storage", taken.parent)
    elsewhere = ["build", "-t", "app", "--storage", builder.storage]
    assert "no Containerfile or Dockerfile" in stores.refused(*elsewhere)
    assert "is not a directory" in stores.refused(*elsewhere, "absent")
    message = builder.refused(f"{busybox}RUN echo ran\nCOPY --from={REGISTRY}/absent / /\n")
    assert "app/Containerfile:3: " in message and "STEP" not in message


def test_a_failure_points_to_a_here_document(builder, busybox):
    assert "line 2 has a here-document" in builder.refused(busybox + "RUN <<EOF\nfalse\nEOF\n")
    assert "here-document" not in builder.refused(busybox + "RUN exit $((1 <<2))\n")

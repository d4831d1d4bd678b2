"""Each form of the EDF, shown by launching it."""

import json
import shutil
import struct
import tarfile

import pytest

from tests.support import oci

from .sandbox.layout import WORKSTATION

HOSTILE = "-a, b:c \"d\" 'e' `f $(date) $$ ${HOME} \\ é\nnext=line"


def srun(cluster, edf, script, *options, **how):
    return cluster.run(["srun", *options, f"--environment={edf}", "/bin/sh", "-c", script], **how)


def variables(output):
    """From `env -0`."""
    return dict(entry.split("=", 1) for entry in output.split("\0") if entry)


def marked(cluster, **config):
    return cluster.load_image("busybox").extend(oci.layer({"mark": "marked\n"}), **config)


def sif(squashfs):
    """A SIF whose only object is its root filesystem."""
    start = 4096
    arch = {"amd64": b"02", "arm64": b"04"}[oci.ARCHITECTURE]
    header = struct.pack("<32s10s3s3s16x8q", b"#!/usr/bin/env run-singularity\n", b"SIF_MAGIC",
                         b"01", arch, 0, 0, 0, 1, 128, 585, start, len(squashfs))
    partition = struct.pack("<i?3I3q32x128x2i376s", 0x4004, True, 1, 0xf0000001, 0, start,
                            len(squashfs), len(squashfs), 1, 2, arch)
    return (header + partition).ljust(start, b"\0") + squashfs


def test_every_spelling_of_a_reference(cluster):
    image = marked(cluster)
    reference = cluster.push(image, "v1")
    cluster.push(image)
    name = reference.removesuffix(":v1")
    host, path = name.split("/", 1)
    digest = cluster.run(["skopeo", "inspect", "--tls-verify=false", "--format={{.Digest}}",
                          f"docker://{reference}"], user="root").stdout.strip()
    cluster.replace_file("/etc/containers/registries.conf.d/zz-test.conf",
                         f'[aliases]\n"short" = "{name}"\n')
    for spelling in (reference, name, f"{host}#{path}:v1", f"docker://bob@{host}#{path}",
                     f"{name}@{digest}", f"{name}:gone@{digest}", "short:v1"):
        assert srun(cluster, cluster.edf(image=spelling), "cat /mark").stdout == "marked\n"


def test_every_spelling_of_an_image_on_disk(cluster):
    layout = marked(cluster).write_layout(cluster.dir / "layout", "v1")
    with tarfile.open(cluster.dir / "oci.tar", "w") as archive:
        archive.add(layout, ".")
    cluster.run(["skopeo", "copy", "oci:layout:v1", "docker-archive:saved.tar:app:1"], user="root")
    cluster.run(["brolga", "convert", "oci:layout", "app.sqsh"])
    shutil.copy(cluster.dir / "app.sqsh", cluster.dir / "my app#1+é,x:y")
    (cluster.dir / "app.sif").write_bytes(sif((cluster.dir / "app.sqsh").read_bytes()))
    for spelling in ("app.sqsh", "app.sif", "./my app#1+é,x:y", "~/app.sqsh", "oci:layout:v1",
                     "oci-archive:${PWD}/oci.tar", "docker-archive:saved.tar"):
        step = srun(cluster, cluster.edf(image=spelling), "cat /mark", env={"HOME": cluster.dir})
        assert step.stdout == "marked\n"


def test_an_image_in_podmans_storage(cluster):
    reference = cluster.push(marked(cluster))
    as_alice = {"user": "alice", "node": WORKSTATION}
    cluster.run(["podman", "pull", "--tls-verify=false", reference], **as_alice)
    cluster.callback(cluster.run, ["podman", "rmi", reference], **as_alice)
    edf = cluster.edf(image=f"containers-storage:{reference}")
    assert srun(cluster, edf, "cat /mark", **as_alice).stdout == "marked\n"


def test_every_form_of_mount(cluster):
    data = cluster.mkdir("data")
    cluster.write("data/file", "file\n")
    cluster.write("data/secret/key", "key\n")
    cluster.write("data/tool", "#!/bin/sh\n", 0o755)
    cluster.run(["mksquashfs", "data", "set.sqsh", "-quiet"])
    edf = cluster.edf(image=cluster.image("busybox"), mounts=[
        f"{data}/", "./data:/rw:rw+rbind+rprivate+x-create=dir", "data/file:/deep/er/file",
        f"{data}:/ro:ro,nosuid,nodev,noexec,noatime", "set.sqsh:/set:sqsh", "tmpfs:/fresh",
        "/no/such:/absent:nofail", f"umount:{data}/secret", f"umount:{data}/tool", "~:/myhome"])
    step = srun(cluster, edf, f"""
        cat {data}/file /deep/er/file /set/file /rw/secret/key
        touch /rw/new /fresh/new /myhome/.edf-test && rm /myhome/.edf-test && /rw/tool && echo wrote
        touch /ro/other || touch /set/other || /ro/tool || echo refused
        ls /absent || cat {data}/secret/key || test -s {data}/tool || echo absent
        grep -E ' /(ro|fresh) ' /proc/self/mounts""")
    lines = step.stdout.splitlines()
    assert lines[:7] == ["file", "file", "file", "key", "wrote", "refused", "absent"], step.stderr
    table = {line.split()[1]: line.split() for line in lines[7:]}
    assert {"ro", "nosuid", "nodev", "noexec"} <= set(table["/ro"][3].split(","))
    assert table["/fresh"][2] == "tmpfs"
    assert (data / "new").owner() == "bob"
    cluster.assert_clean()


def test_bind_flags_and_propagation(cluster):
    edf = cluster.edf(image=cluster.image("busybox"), mounts=[
        "/etc:/shared:shared", "/etc:/private:bind+private", "/etc:/slave:rslave",
        "/etc:/unbindable:unbindable", "/dev:/below:bind", "/etc/passwd:/file:x-create=file+Z"])
    lines = srun(cluster, edf, "cat /proc/self/mountinfo").stdout.splitlines()
    tags = {line.split()[4]: " ".join(line.split(" - ")[0].split()[6:]) for line in lines}
    assert {"/shared", "/private", "/slave", "/unbindable", "/below/shm", "/file"} <= set(tags)
    assert (tags["/private"], tags["/unbindable"]) == ("", "unbindable")
    assert tags["/slave"].startswith("master:") and tags["/shared"] == tags["/slave"]


def test_a_target_that_cannot_be_made_is_named(cluster):
    edf = cluster.edf(image=cluster.image("busybox"), mounts=["/etc:/outer", ".:/outer/new"])
    refused = srun(cluster, edf, "true", check=False)
    assert 'env.toml:2: the mount target "/outer/new" lies within another' in refused.stderr


def test_a_mount_must_fit_the_image(cluster):
    for mount, cause in (("/etc/passwd:/etc", "a file"), (".:/bin/sh", "a directory")):
        edf = cluster.edf(image=cluster.image("busybox"), mounts=mount)
        assert f"env.toml:2: {cause} cannot be" in srun(cluster, edf, "true", check=False).stderr


def test_text_stays_text(cluster):
    folder = cluster.write(f"{HOSTILE}/file", "found\n").parent
    image = marked(cluster, Env=["PATH=/bin", f"FROM_IMAGE={HOSTILE}", "BASH_FUNC_module()=() {"])
    edf = cluster.edf(image=cluster.push(image), mounts=["${FOLDER}:/in/${TEXT}"],
                      workdir="/in/${TEXT}", annotations={"org.example.note": "${TEXT}"},
                      env={"TYPED": HOSTILE.replace("$", "$$"), "COPIED": "${TEXT}",
                           "AGAIN": "${FROM_IMAGE}", "-odd name": "1"})
    cluster.env.update(FOLDER=folder, TEXT=HOSTILE)
    seen = variables(cluster.run(["srun", f"--environment={edf}", "env", "-0"]).stdout)
    for name in ("TEXT", "FROM_IMAGE", "TYPED", "COPIED", "AGAIN"):
        assert seen[name] == HOSTILE, name
    assert (seen["BASH_FUNC_module()"], seen["-odd name"]) == ("() {", "1")
    assert srun(cluster, edf, "cat file; pwd -P").stdout == f"found\n/in/{HOSTILE}\n"


def test_devices(cluster):
    cluster.replace_file("/etc/cdi/card.json", json.dumps({
        "cdiVersion": "0.5.0", "kind": "example.org/card",
        "devices": [{"name": "one", "containerEdits": {"env": ["CARD=one"]}}]}))
    image = cluster.image("busybox")
    edf = cluster.edf(image=image, devices=["/dev/fuse", "example.org/card=one"])
    assert srun(cluster, edf, "test -c /dev/fuse && echo $CARD").stdout == "one\n"
    refused = srun(cluster, cluster.edf(image=image, devices="/dev/none"), "true", check=False)
    assert refused.returncode != 0
    assert 'env.toml:2: the device "/dev/none" does not exist on node' in refused.stderr


def test_bases_by_name_in_a_file_saved_on_windows(cluster):
    cluster.edf(name="one/os.toml", image=cluster.image("busybox"), env={"A": "os", "B": "$$B"})
    cluster.edf(name="two/os.toml", image="hidden")
    cluster.edf(name="two/data.toml", mounts=["/etc:/host-etc"], env={"A": "data"})
    cluster.write("one/top.toml",
                  '\ufeffbase_environment = ["os", "data"]\r\nwritable = "false"\r\n'
                  'workdir = "/host-etc/"\r\n[env]\r\nN = 8\r\n')
    step = srun(cluster, "top", "echo $A $B $N; pwd; ls -d slurm; touch /new || echo read-only",
                env={"EDF_PATH": f"{cluster.dir}/one:{cluster.dir}/two"})
    assert step.stdout == "data $B 8\n/host-etc\nslurm\nread-only\n"


def test_without_an_image_the_variables_still_apply(cluster):
    edf = cluster.edf(env={"A": "${SLURM_PROCID}", "GONE": "", "PATH": "${PATH}:/x"})
    step = srun(cluster, edf, 'test -d /etc/slurm && echo $A ${GONE-unset} $LANG ${PATH##*:}',
                "-n2", env={"GONE": "here", "LANG": "C"})
    assert sorted(step.stdout.splitlines()) == ["0 unset C /x", "1 unset C /x"]


def test_with_only_an_image(cluster):
    step = srun(cluster, cluster.edf(image=cluster.image("busybox")),
                "touch $HOME/.edf-only /tmp/edf-only && echo $HOME; stat -c %d:%i /dev/shm",
                "--nodelist=node1")
    shm = cluster.run(["srun", "--nodelist=node1", "stat", "-c", "%d:%i", "/dev/shm"]).stdout
    assert (step.stdout, step.stderr) == (f"/home/bob\n{shm}", "")
    assert cluster.run(["test", "-e", "/home/bob/.edf-only"], check=False).returncode == 1


def test_the_entrypoint_runs_only_on_request(cluster):
    image = cluster.push(marked(
        cluster, Entrypoint=["/bin/sh", "-c", 'echo banner; export SET=1; exec "$@"', "-"]))
    for keys, value, banner in (
            ({}, "\n", False), ({"entrypoint": True}, "1\n", False),
            ({"entrypoint": True, "annotations": {"com.pyxis.entrypoint_log": True}}, "1\n", True)):
        step = srun(cluster, cluster.edf(image=image, **keys), "echo $SET")
        assert step.stdout.replace("banner\n", "") == value
        assert ("banner" in step.stdout + step.stderr) == banner


def test_sarus_annotations(cluster):
    edf = cluster.edf(image=cluster.image("busybox"),
                      annotations={"com.sarus.podman_path": "/bin/false"},
                      env={"OCI_ANNOTATION_com__sarus__perfmon": "true"})
    step = srun(cluster, edf, "true")
    assert '"com.sarus.podman_path" has no effect' in step.stderr
    assert "phase" in step.stderr


@pytest.mark.parametrize("launcher", ["srun", "sbatch"])
def test_the_edf_over_the_image_over_the_job(cluster, launcher):
    image = cluster.load_image("busybox").extend(
        oci.layer({"opt/conda/bin/python3": oci.program("#!/bin/sh\nexec env -0\n")}),
        Env=["PATH=/opt/conda/bin:/bin", "A=image", "C=image", "GONE=image", "HOME=/root",
             "ONLY=image", "SLURM_PROCID=99"])
    edf = cluster.edf(image=cluster.push(image), env={
        "C": "edf", "GONE": "", "PATH": "${PATH}:/x", "ONLY": "/x:${ONLY}", "SLURM_LOCALID": "99",
        "JOB": "${SLURM_JOB_ID}", "TILDE": "${HOME}"})
    cluster.env.update(A="host", B="host", C="host", GONE="host", LANG="C", LC_TIME="C",
                       LD_LIBRARY_PATH="/host/lib", LD_PRELOAD="libm.so.6")
    if launcher == "srun":
        seen = variables(cluster.run(["srun", f"--environment={edf}", "python3"]).stdout)
    else:
        seen = variables(cluster.sbatch("exec python3", f"--environment={edf}").output)
    expected = {"A": "image", "B": "host", "C": "edf", "GONE": None, "ONLY": "/x:image",
                "PATH": "/opt/conda/bin:/bin:/x", "HOME": "/home/bob", "TILDE": "/home/bob",
                "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "JOB": seen["SLURM_JOB_ID"],
                "LANG": None, "LC_TIME": None, "LD_LIBRARY_PATH": None, "LD_PRELOAD": None}
    assert {name: seen.get(name) for name in expected} == expected


def test_each_task_gets_its_own_value_inside_a_batch_job(cluster):
    edf = cluster.edf(image=cluster.image("busybox"), env={"RANK": "${SLURM_PROCID}"})
    job = cluster.sbatch(f"srun --quiet --environment={edf} sh -c 'echo rank$RANK'", "-N2", "-n4")
    ranks = [line for line in job.output.splitlines() if line.startswith("rank")]
    assert sorted(ranks) == ["rank0", "rank1", "rank2", "rank3"], job.output


@pytest.mark.parametrize("export", ["NONE", "NCCL_DEBUG=INFO",
                                    "ALL,PATH=/nowhere,CONTAINERS_CONF=/no/such"])
def test_a_bare_or_odd_job_environment(cluster, export):
    image = cluster.push(marked(cluster, Env=[]))
    edf = cluster.edf(image=image, env={"OUT": "${SCRATCH}/out"})
    step = srun(cluster, edf, "cat /mark; echo $HOME $OUT", f"--export={export}")
    assert step.stdout == "marked\n/home/bob /scratch/bob/out\n"


def test_supplementary_groups(cluster):
    project = cluster.mkdir("project", "alice")
    cluster.write("project/set/file", "read\n")
    cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("project/store")
    shutil.chown(project, "alice", "physics")
    project.chmod(0o2750)
    edf = cluster.edf(image=cluster.image("busybox"), workdir="/project",
                      mounts=[f"{project}:/project", f"{project}/set:/set"])
    step = srun(cluster, edf, "ls; cat set/file /set/file", cwd=project)
    assert step.stdout == "set\nstore\nread\nread\n"


def test_a_mistake_stops_the_submission(cluster):
    image = cluster.image("busybox")
    cluster.run(["brolga", "pull", image])
    for keys, cause in (({"mounts": "/users/<user>"}, 'placeholder "<user>"'),
                        ({"mount": "/etc"}, 'did you mean "mounts"?'),
                        ({"env": {"A": "${NOWHERE}"}}, "NOWHERE is not defined")):
        refused = cluster.run(["sbatch", f"--environment={cluster.edf(image=image, **keys)}",
                               "--wrap=true"], check=False)
        assert (refused.returncode != 0, refused.stdout) == (True, "")
        assert "env.toml:2: " in refused.stderr and cause in refused.stderr


def test_a_source_that_only_the_node_has(cluster):
    local = f"/var/tmp/{cluster.dir.name}"
    cluster.run(["touch", local], node="node1")
    cluster.callback(cluster.run, ["rm", local], node="node1")
    edf = cluster.edf(image=cluster.image("busybox"), mounts=f"{local}:/local")
    assert "warning" in srun(cluster, edf, "test -f /local", "--nodelist=node1").stderr
    refused = srun(cluster, edf, "true", "--nodelist=node2", check=False)
    assert refused.returncode != 0
    assert "does not exist on node2" in refused.stderr

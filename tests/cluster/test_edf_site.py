"""The site's configuration, as jobs meet it."""

import json


def request(image, mounts=(), env=None, annotations=None):
    """What a user could write by hand, to get past the checks at submission."""
    def setting(value):
        return {"value": value, "at": [0, 1]}

    return "1 " + json.dumps({
        "version": 1, "files": ["/etc/brolga/brolga.d/test.toml"], "image": setting(image),
        "entrypoint": setting(False), "writable": setting(True),
        "mounts": [{"kind": "bind", "source": str(source), "target": target, "flags": [],
                    "at": [0, 1]} for source, target in mounts],
        "env": {name: setting(value) for name, value in (env or {}).items()},
        "annotations": {key: setting(value) for key, value in (annotations or {}).items()}})


def test_defaults_lie_under_a_shared_edf(cluster):
    cluster.write("apps/file", "site\n")
    cluster.write("mine/file", "mine\n")
    cluster.edf(name="shared/tools.toml", image=cluster.image("busybox"), mounts="mine:/data",
                env={"B": "edf"})
    cluster.site(f"""
        edf_dirs = ["{cluster.dir}/shared"]
        [defaults]
        mounts = ["{cluster.dir}/apps:/apps:ro", "{cluster.dir}/apps:/data", "$NONE:/x:nofail"]
        env = {{A = "site", B = "site"}}""")
    step = cluster.run(["srun", "--environment=tools", "sh", "-c",
                        "cat /apps/file /data/file; echo $A $B"])
    assert step.stdout == "site\nmine\nsite edf\n"


def test_podmans_path_and_options(cluster):
    wrapper = cluster.write("podman", f'#!/bin/sh\necho "$*" >> {cluster.dir}/calls\n'
                            'exec /usr/bin/podman "$@"\n', 0o755)
    cluster.site(f"[podman]\npath = '{wrapper}'\noptions = '--log-level=error'\n"
                 "run_options = ['--label', 'site=yes']")
    cluster.run(["srun", f"--environment={cluster.edf(image=cluster.image('busybox'))}", "true"])
    before, after = (cluster.dir / "calls").read_text().split(" run ", 1)
    assert "--log-level=error" in before and "--label site=yes" in after


def test_the_node_enforces_the_policy(cluster):
    image = cluster.image("busybox")
    allowed = cluster.mkdir("allowed")
    (allowed / "link").symlink_to("/etc")
    cluster.site(f"""
        [defaults]
        mounts = "/etc:/site:ro"
        env.FI_MODE = "site"
        [policy]
        locked_env = "FI_*"
        locked_annotations = "com.hooks.ssh.*"
        locked_mounts = "/site"
        allowed_registries = "{image.split(':latest')[0]}"
        allow_image_files = false
        allowed_mount_sources = "{allowed}"
        """)

    def launch(text):
        return cluster.run(["srun", "sh", "-c", "test -d /in -a -d /site/slurm && echo $FI_MODE"],
                           env={"SLURM_BROLGA_REQUEST": text, "BROLGA_CONFIG_DIR": "/no/such"},
                           check=False)

    assert launch(request(image, [(allowed, "/in")])).stdout == "site\n"
    requests = cluster.registry_requests()
    for text, cause in (
            (request("localhost:5000/static"), "does not allow the image"),
            (request(f"{allowed}/app.sqsh"), "does not allow local images"),
            (request(image, [("/etc", "/in")]), 'does not allow mounting "/etc"'),
            (request(image, [(allowed / "link", "/in")]), 'which leads to "/etc"'),
            (request(image, [(allowed, "/site/x")]), "does not let an EDF mount"),
            (request(image, env={"FI_MODE": "mine"}), 'change the variable "FI_MODE"'),
            (request(image, annotations={"ssh.enabled": "true"}), "change the annotation"),
            (request(image, env={"OCI_ANNOTATION_ssh__enabled": "true"}), "change the annotation"),
            (request(image)[:-9], "damaged")):
        refused = launch(text)
        assert (refused.returncode != 0, refused.stdout) == (True, "")
        assert cause in refused.stderr
    assert cluster.registry_requests() == requests

    early = cluster.run(["sbatch", f"--environment={cluster.edf(image=image, mounts='/etc')}",
                         "--wrap=true"], check=False)
    assert (early.stdout, "does not allow mounting" in early.stderr) == ("", True)
    cluster.assert_clean()


def test_a_broken_file_leaves_plain_jobs_alone(cluster):
    image = cluster.image("busybox")
    cluster.site("[timeouts]\nstrat = 5\nstop = “5”\n")
    assert cluster.run(["srun", "-N2", "echo", "fine"]).stdout == "fine\nfine\n"
    assert cluster.sbatch("srun true").state == "COMPLETED"
    at_submission = cluster.run(["srun", f"--environment={cluster.edf(image=image)}", "true"],
                                check=False)
    on_the_node = cluster.run(["srun", "true"], env={"SLURM_BROLGA_REQUEST": request(image)},
                              check=False)
    for refused in (at_submission, on_the_node):
        assert refused.returncode != 0
        for part in ("test.toml:2: unknown key", '"timeouts.start"?', "test.toml:3: curly quotes"):
            assert part in refused.stderr
    cluster.assert_clean()

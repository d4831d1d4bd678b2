"""The package and the admin guide on nodes with systemd, AppArmor and root_squash."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import releases
from tests.support.manual import admin_guide

from ..sandbox import lifecycle
from ..sandbox.layout import LOGIN
from ..sandbox.vm import guests, remote
from ..shipping import STAND_IN_FOR_DOCKER_HUB, installation_of
from ..steps import busybox
from ..test_doctor import doctor, expect
from ..upgrading import across_an_upgrade

pytestmark = pytest.mark.vm

# Like Ubuntu's profile for programs without one: no capability, even in a new user namespace.
RESTRICTION = """
profile restricted flags=(attach_disconnected) {
  /** pix, /{,**} rwlkm, signal, ptrace, unix, network, mount, umount,
}
"""


def test_a_site_store_on_nfs_with_root_squash(cluster):
    cluster.image("busybox")
    cluster.replace_file("/etc/containers/registries.conf.d/hub.conf", STAND_IN_FOR_DOCKER_HUB)
    everywhere, listing, timers, on_server, as_owner = (
        block.replace("librarian", "alice") for block in admin_guide("A site store"))
    cluster.run(["bash", "-ec", on_server.replace("sudo ", "")], user="root", node=LOGIN)
    cluster.callback(shutil.rmtree, "/shared/images")
    cluster.callback(remote.shell, "node1", """cd /etc; rm -f brolga/brolga.d/stores.toml
        systemctl disable --now brolga-sync.timer brolga-gc@shared-images.timer
        rm -rf systemd/system/brolga*; systemctl daemon-reload; systemctl reset-failed""")
    remote.shell("node1", everywhere.splitlines()[-1])
    cluster.site(remote.shell("node1", "cat /etc/brolga/brolga.d/stores.toml"))
    cluster.replace_file("/etc/brolga/images.toml", listing)

    refused = cluster.run(["brolga", "sync", "/etc/brolga/images.toml"], user="root", node="node1",
                          check=False)
    assert refused.returncode == 1 and "root_squash" in refused.stderr

    remote.shell("node1", f"{as_owner}{timers}systemctl start brolga-gc@shared-images")
    timers = "systemctl list-timers --no-legend 'brolga*'"
    assert remote.shell("node1", timers).count("\n") == 2
    scripts = "/var/lib/dpkg/info/brolga"
    assert remote.shell("node1", f"{scripts}.prerm remove; {timers}") == ""
    assert remote.shell("node1", f"{scripts}.postinst configure; {timers}").count("\n") == 2
    step = cluster.run(["srun", "-N2", "--container-image=tools", "head", "-n1", "/etc/os-release"])
    assert (step.stdout, step.stderr) == ("ID=busybox\n" * 2, "")
    cluster.assert_clean()


def test_an_older_apparmor_is_not_given_the_profile(cluster):
    assert "version 3." in remote.shell("node1", "apparmor_parser --version")
    remote.shell("node1", """test -e /usr/share/brolga/apparmor.profile
        test ! -e /etc/apparmor.d/brolga; systemctl reload apparmor""")


@pytest.mark.vm("6.12")
def test_the_profile_lifts_a_restriction_like_ubuntus(cluster):
    cached = lifecycle.on_host([sys.executable, "-B", "-m", "tests.support.apparmor"]).strip()
    newer = shutil.copytree(cached, cluster.dir / "apparmor", symlinks=True)
    scripts = "/var/lib/dpkg/info/brolga"
    path = f"PATH={newer}/bin:$PATH"
    remote.shell("node1", f"cp {newer}/etc/apparmor.d/abi/4.0 /etc/apparmor.d/abi\n"
                 "apparmor_parser --replace", RESTRICTION.encode())
    cluster.callback(remote.shell, "node1", "rm /etc/apparmor.d/abi/4.0; apparmor_parser --remove",
                     RESTRICTION.encode())
    restricted = ["aa-exec", "--profile=restricted", "env"]
    edf = busybox(cluster).partition("=")[2]
    run = [*restricted, "brolga", "run", edf, "--", "true"]
    refused = cluster.run(run, node="node1", check=False)
    assert refused.returncode != 0 and "AppArmor" in refused.stderr
    expect(doctor(cluster, wrapper=restricted), "user namespaces", "error",
           fix="/usr/share/brolga/apparmor.profile")

    remote.shell("node1", f"{path} {scripts}.postinst configure")
    cluster.callback(remote.shell, "node1", f"""{path} {scripts}.prerm remove
        test ! -e /etc/apparmor.d/brolga; test -z "$(grep brolga /sys/kernel/security/*/profiles)"
        {scripts}.postinst configure""")
    cluster.run(run, node="node1")
    labels = cluster.run(["srun", "-wnode1", f"--environment={edf}", "sh", "-c",
                          "for pid in $(pidof brolga-helper conmon); do "
                          "cat /proc/$pid/attr/apparmor/current; done"])
    assert set(labels.stdout.splitlines()) == {"brolga (unconfined)"}


def test_an_upgrade_from_the_previous_package_with_a_filled_store_and_a_queued_job(cluster):
    previous, = (installation_of(releases.PREVIOUS) / "package").glob("*.deb")
    settings = guests.settings()
    pending = [(Path(settings.package), Path(settings.login_package))]

    def upgrade():
        while pending:
            guests.install(*pending.pop())

    cluster.callback(upgrade)
    guests.install(previous, previous)
    across_an_upgrade(cluster, upgrade, same_release=False)
    assert len(list(cluster.dir.glob("store/**/*.sqsh"))) == 1
    cluster.run(["brolga", "verify"], node="node2")
    cluster.assert_clean()

"""Root in a container can install software, for a user who has no subordinate ids."""

import pytest

from tests.support import oci
from tests.support.apt_repository import Repository
from tests.support.recipes.debian_packages import PACKAGES

from .steps import busybox, stored

ROOT = "--container-remap-root"
INSTALL = "apt-get -qq update && apt-get -qq install greeter >&2 && greet && id -un greeter"


@pytest.fixture
def debian(cluster):
    with Repository(cluster.dir / "repository") as repository:
        yield stored(cluster, cluster.push(repository.client(cluster.load_image("mpi"))))


def test_apt_installs_a_package_that_has_a_user_of_its_own(cluster, debian):
    for start in (["srun", f"--container-image={debian}", ROOT],
                  ["brolga", "run", "--image", debian, "--remap-root", "--"]):
        assert cluster.run([*start, "sh", "-c", INSTALL]).stdout == "greetings\ngreeter\n"


def test_tar_unpacks_the_files_of_other_users(cluster):
    archive = oci.tar({"theirs": oci.Entry(b"data\n", owner=1234)})
    (cluster.dir / "theirs.tar").write_bytes(archive)
    step = cluster.run(["srun", busybox(cluster), ROOT, "sh", "-ec",
                        "tar -C /tmp -xf theirs.tar; chown -R 7:7 /tmp; cat /tmp/theirs"])
    assert (step.stdout, step.stderr) == ("data\n", "")


def test_only_a_call_that_could_not_work_is_faked(cluster):
    image = stored(cluster, cluster.image("mpi"))
    script = """import os
for owner in (0, 7):
    try:
        os.chown("/absent" if owner == 0 else "/tmp", owner, -1)
        print("done")
    except OSError:
        print("failed")
"""

    def outcomes(*options):
        return cluster.run(["srun", f"--container-image={image}", *options, "python3", "-c",
                            script]).stdout.split()

    assert outcomes(ROOT) == ["failed", "done"]
    assert outcomes() == ["failed", "failed"]


def test_roots_home_is_that_of_the_image(cluster):
    image = cluster.push(cluster.load_image("busybox").extend(oci.layer({"root/.rc": "set\n"})))
    show = ["sh", "-c", "echo $HOME; cat ~/.rc; grep ^bob /etc/passwd | cut -d: -f6; true"]
    assert cluster.run(["srun", busybox(cluster, image=image), ROOT, *show]).stdout.split() == [
        "/root", "set", "/home/bob"]
    own = busybox(cluster, image=image, env={"HOME": "/tmp"})
    assert cluster.run(["srun", own, ROOT, *show]).stdout.split()[0] == "/tmp"


def test_a_result_in_roots_home_is_kept(cluster):
    step = cluster.run(["srun", busybox(cluster), ROOT, "sh", "-c", "echo 1 > ~/result"])
    assert '"/root/result" would have ended with the container' in step.stderr


def test_each_step_of_a_named_container_is_root_or_the_user(cluster, debian):
    job = cluster.sbatch(f"""set -e
named="srun --environment-name=c"
$named --container-image={debian} sh -c 'echo $HOME; chown 7 /tmp 2>/dev/null || echo refused'
$named {ROOT} sh -c 'echo $HOME; {INSTALL}' 2>/dev/null
$named sh -c 'id -un; echo $HOME; greet; chown 7 /tmp 2>/dev/null || echo refused'
""")
    assert job.output.split() == ["/home/bob", "refused", "/root", "greetings", "greeter",
                                  "bob", "/home/bob", "greetings", "refused"], job


def test_a_visitor_to_a_root_container_can_install(cluster, debian):
    job = cluster.sbatch(f"""set -e
srun --environment-name=c --container-image={debian} {ROOT} true
brolga attach $SLURM_JOB_ID -- sh -c '{INSTALL}' 2>/dev/null
""")
    assert job.output.split() == ["greetings", "greeter"], job


@pytest.mark.slow
@pytest.mark.parametrize("package", PACKAGES)
def test_a_debian_package_installs(cluster, package):
    image = stored(cluster, cluster.image("debian_packages"))
    done = cluster.run(["brolga", "run", "--image", image, "--remap-root", "--env",
                        "DEBIAN_FRONTEND=noninteractive", "--", "sh", "-ec", """
apt-get -qq update; apt-get -qq install --no-install-recommends "$0" >&2
dpkg-query --show --showformat '${db:Status-Status}' "$0"; dpkg --audit""", package], timeout=600)
    assert done.stdout == "installed"


@pytest.mark.slow
def test_rpm_installs_a_package_that_has_a_user_of_its_own(cluster):
    cluster.write("greeter.spec", """Name: greeter
Version: 1
Release: 1
Summary: A test package
License: MIT
BuildArch: noarch
AutoReq: no
%description
%install
mkdir -p %{buildroot}/srv; echo greetings > %{buildroot}/srv/greeting
%pre
useradd --system --user-group greeter
%files
%attr(0640, greeter, greeter) /srv/greeting
""")
    image = stored(cluster, cluster.image("debian_packages"))
    done = cluster.run(["brolga", "run", "--image", image, "--remap-root", "--", "sh", "-ec", """
{ apt-get -qq update; apt-get -qq install --no-install-recommends rpm
  rpmbuild --define "_topdir /tmp/rpm" -bb greeter.spec
  rpm --force-debian --nodeps --install /tmp/rpm/RPMS/noarch/*.rpm; } >&2
cat /srv/greeting"""], timeout=600)
    assert done.stdout == "greetings\n"

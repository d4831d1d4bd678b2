"""An apt repository and a directory of wheels on loopback, and an image that knows them."""

import functools
import hashlib
import subprocess
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Mapping

from . import oci

#: The package "greeter" does what packages of servers do, as root.
POSTINST = """#!/bin/sh
set -e
useradd --system --user-group greeter
install -d -o greeter -g greeter /var/lib/greeter
dpkg-statoverride --update --add root greeter 2755 /usr/bin/greet
setpriv --reuid greeter --regid greeter --clear-groups touch /var/lib/greeter/state
"""


def write_wheel(directory: Path, name: str, source: str) -> Path:
    """A wheel with one module."""
    path = directory / f"{name}-1.0-py3-none-any.whl"
    about = f"{name}-1.0.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{about}/WHEEL",
                       "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return path


class Handler(SimpleHTTPRequestHandler):
    server: "Repository"

    def log_message(self, *_: Any) -> None:
        self.server.requests.append(self.path)


class Repository(ThreadingHTTPServer):
    """Has the packages "greeter" and "figlet", and the wheel "answer". Use it in a `with`."""

    def __init__(self, directory: Path):
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=str(directory)))
        self.directory = directory
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.requests: list[str] = []
        (directory / "wheels").mkdir(parents=True)
        write_wheel(directory / "wheels", "answer", "VALUE = 42\n")
        self.add_package("greeter", {"usr/bin/greet": "#!/bin/sh\necho greetings\n",
                                     "DEBIAN/postinst": POSTINST})
        self.add_package("figlet", {"usr/bin/figlet": '#!/bin/sh\necho "$@"\n'})
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: Any) -> None:
        self.shutdown()
        self.server_close()

    def add_package(self, name: str, programs: Mapping[str, str]) -> None:
        control = (f"Package: {name}\nVersion: 1\nArchitecture: all\n"
                   "Maintainer: Brolga's tests <tests@example.org>\nDescription: A test package\n")
        tree = self.directory / name
        for path, text in {"DEBIAN/control": control, **programs}.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_text(text)
            (tree / path).chmod(0o755)
        package = self.directory / f"{name}.deb"
        subprocess.run(["dpkg-deb", "--build", tree, package], check=True, capture_output=True)
        data = package.read_bytes()
        with (self.directory / "Packages").open("a") as index:
            index.write(f"{control}Filename: ./{package.name}\nSize: {len(data)}\n"
                        f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n")

    def client(self, debian: oci.Image) -> oci.Image:
        """A Debian image that has Python, with apt and the host's pip pointed at this server."""
        pip, = Path("/usr/share/python-wheels").glob("pip-*.whl")
        return debian.extend(oci.layer({
            "etc/apt/sources.list": f"deb [trusted=yes] {self.url} ./\n",
            "etc/pip.conf": f"[global]\nno-index = true\nfind-links = {self.url}wheels/\n"
                            "break-system-packages = true\n",
            "usr/local/share/pip.whl": pip,
            # Newer releases of Debian's pip do not start without this file.
            "etc/ssl/certs/ca-certificates.crt": Path("/etc/ssl/certs/ca-certificates.crt"),
            "usr/local/bin/pip": oci.program(
                '#!/bin/sh\nexec python3 /usr/local/share/pip.whl/pip "$@"\n')}, "plain"))

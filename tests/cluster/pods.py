"""Manifests for tests and benchmarks. They are written as JSON, which is YAML too."""

import json
from pathlib import Path
from typing import Any, Sequence

from .harness import Cluster

Object = dict[str, Any]
MAIN = {"labels": {"run.sarus.join": "true"}}


def script(name: str, text: str, **fields: Any) -> Object:
    """A container that runs a shell script."""
    return {"name": name, "command": ["sh", "-c", text], **fields}


def probe(text: str, **fields: Any) -> Object:
    return {"exec": {"command": ["sh", "-c", text]}, "timeoutSeconds": 30, **fields}


def manifest(cluster: Cluster, *sidecars: Object, main: Object = {}, init: Sequence[Object] = (),
             volumes: Sequence[Object] = (), annotations: Object = {},
             others: Sequence[Object] = (), **spec: Any) -> Path:
    """Every container is busybox by default, and has the test's directory and /shared."""
    usual = [{"name": "shared", "mountPath": "/shared"},
             {"name": "test", "mountPath": str(cluster.dir)}]

    def complete(container: Object) -> Object:
        return {"image": cluster.image("busybox"), **container,
                "volumeMounts": [*usual, *container.get("volumeMounts", [])]}

    pod = {"apiVersion": "v1", "kind": "Pod",
           "metadata": {"name": "test", "annotations": annotations},
           "spec": {"initContainers": [*map(complete, init)],
                    "containers": [*map(complete, [*sidecars, {"name": "main", **MAIN, **main}])],
                    "volumes": [{"name": "shared", "emptyDir": {}}, *volumes,
                                {"name": "test", "hostPath": {"path": str(cluster.dir)}}],
                    **spec}}
    cluster.env["BROLGA_LOG_DIR"] = cluster.dir / "logs"
    return cluster.write("pod.yaml", "\n---\n".join(
        json.dumps(document, indent=1) for document in (pod, *others)))

"""A lab to measure on, made ready again for each run."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import cache_folder
from support.builders import manifest
from support.lab import Rig, eventually

from . import meters

PLAYBOOKS = Path(__file__).with_name("playbooks")
PODS = "/api/v1/namespaces/default/pods"
_PEERS = "ansible==12.3.0"  # which holds kubernetes.core 6.2.0


class Ground(Rig):
    def __init__(self, folder, nodes, pods_each, **fleet):
        folder.mkdir()
        super().__init__(folder, nodes=nodes, **fleet)
        self.env.pop("PYTHONUNBUFFERED", None)  # it would slow each of the peer's modules, which run on this machine
        self.names, self._pods_each, self._versions = [one.name for one in self.lab.machines()], pods_each, 10
        self.out = meters.Cordons(self.lab.client())
        self._owner = self.api.call("POST", "/api/v1/namespaces/default/configmaps", {"metadata": {"name": "owner"}})

    def _record_nodes(self):
        pass

    def next_policy(self, at_once, **upgrade):
        """For a version that no host has seen."""
        self._versions += 1
        version = f"2.{self._versions}.0"
        (self.lab.mirror / f"ttkmd-{version}.tar.gz").write_bytes(_mirror.driver_source(version))
        return manifest("driver", version=version, upgrade={"maxParallel": at_once, **upgrade})

    def pod(self, name, node):
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": self._owner["metadata"]["uid"]}
        return {
            "metadata": {"name": name, "ownerReferences": [{**owner, "controller": True}]},
            "spec": {
                "nodeName": node,
                "containers": [{"name": "main", "image": "none"}],
                "volumes": [{"name": "device", "hostPath": {"path": "/dev/tenstorrent"}}],
            },
        }

    def fill(self):
        """Every run has to have evicted all that the last filling made, or their names would be taken."""
        pods = (self.pod(f"work-{number}-{node}", node) for node in self.names for number in range(self._pods_each))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda pod: bool(self.api.call("POST", PODS, pod)), pods))
        pending = f"{PODS}?resourceVersion=0&fieldSelector=status.phase=Pending"
        pause = 2 + len(self.names) / 200
        eventually(lambda: time.sleep(0.5) or not self.api.get(pending)["items"], "the pods", 900, pause=pause)
        self.out.clear()

    def await_cordons(self):
        eventually(
            lambda: len(self.out.ended) == len(self.names), "every node to have been cordoned and uncordoned", 10
        )

    def timed(self, playbook, forks=5, env=None, **variables):
        self.fill()
        result = self.folder / "time.json"
        command = ["ansible-playbook", playbook, f"--forks={forks}", "-e", json.dumps(variables)]
        is_idle = isinstance(playbook, Path) and not variables.keys() & {"work", "seconds"}
        command += ["--skip-tags=work"] * is_idle  # only the benchmark's own playbooks have tags
        self.start(sys.executable, meters.__file__, result, *command, **(env or {})).wait(quiet=True)
        self.await_cordons()
        return SimpleNamespace(**json.loads(result.read_text()), median=self.out.median, span=self.out.span)

    def peer(self, **variables):
        folder = cache_folder() / _PEERS
        if not (folder / "ansible_collections/kubernetes/core").exists():
            install = ["install", "--quiet", "--no-deps", "--no-compile", "--upgrade", f"--target={folder}", _PEERS]
            subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
        return self.timed(PLAYBOOKS / "peer.yml", env={"ANSIBLE_COLLECTIONS_PATH": str(folder)}, **variables)

"""The device services as processes, on a real API server and a sysfs of plain files. Each test has its own nodes."""

import itertools
import tempfile
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._control_plane import ControlPlane
from support.chips import Sysfs
from support.lab import ROOT, Rig

_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """It serves the versions of DRA that Kubernetes 1.33 has, too, and keeps a device's taints."""
    run, betas = ControlPlane._run, {"runtime-config": "resource.k8s.io/v1beta1=true,resource.k8s.io/v1beta2=true"}
    betas["feature-gates"] = "DRADeviceTaints=true"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ControlPlane,
            "_run",
            lambda own, name, flags: run(own, name, flags | betas if "apiserver" in name else flags),
        )
        rig = Rig(tmp_path_factory.mktemp("devices"), nodes=1)
    yield rig
    rig.close()


class Node(Sysfs):
    def __init__(self, cluster, folder, *args, **options):
        self.cluster, self.name = cluster, f"node-{next(_NUMBERS):02}"
        self.files = folder / self.name
        super().__init__(self.files / "root", *args, heartbeat=False, **options)
        cluster.api.call("POST", "/api/v1/nodes", {"metadata": {"name": self.name}})

    def start(self, *args, simulated_umd=False):
        own = {"NODE_NAME": self.name, "TTFLEET_HOST_ROOT": str(self.root), "UMD_CHIPS": str(self.files)}
        path = {"PYTHONPATH": str(ROOT / "tests/support/umd")} if simulated_umd else {}
        return self.cluster.start("ttfleet", *args, "--interval=0.1", **own, **path)

    def annotate(self, key, value):
        self.cluster.api.call("PATCH", f"/api/v1/nodes/{self.name}", {"metadata": {"annotations": {key: value}}})

    @property
    def labels(self):
        return self.cluster.node(self.name)["metadata"].get("labels", {})

    @property
    def report(self):
        return self.cluster.api.get(f"/apis/ttfleet.io/v1alpha1/nodetopologies/{self.name}") or {"spec": {}}

    @property
    def openings(self):
        return self._log("opened")

    @property
    def resets(self):
        return self._log("resets")

    def _log(self, name):
        return (self.files / name).read_text().split() if (self.files / name).exists() else []


@pytest.fixture
def make_node(cluster):
    first = len(cluster.runs)
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        yield lambda *args, **options: Node(cluster, Path(folder), *args, **options)
        for run in cluster.runs[first:]:
            run.kill()
            print(run.output)
            assert "Traceback" not in run.output

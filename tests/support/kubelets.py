"""The lab with real kubelets, containerd and kube-proxy in place of its stand-in. The hosts stay simulated."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle, _programs
from ansible_collections.ttfleet.tenstorrent.apps.lab._control_plane import ControlPlane
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest.debian import run
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import Lab, kill
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import known_chips

from . import air_gap, images
from .isolation import OWN_MACHINE, no_cgroups_left, own_network
from .lab import ROOT, ControlNode, Rig, eventually

SCRIPTS = ROOT / "tests/e2e"
CHIPS = {"tt-0001": 2, "tt-0002": 1}
NODES, PLAIN = tuple(CHIPS), "cpu-0001"
PATIENCE = 600
_BRIDGE, API_ADDRESS, _API_SERVICE = "pods", "10.244.0.1", "10.96.0.1"
CONTAINERD = """\
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_apparmor = true
enable_cdi = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    # Nothing outside the cluster's own network can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "healthzPort": 0,
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,  # busybox could not be pulled again
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "protectKernelDefaults": True,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


def wait_for(condition, what):
    """More slowly than `eventually` alone, since many a condition starts a kubectl."""
    return eventually(lambda: condition() or time.sleep(0.5), what, PATIENCE)


class _TiedLab(Lab):
    def start(self, name, command, keep=()):
        """Even a killed pytest leaves no program behind."""
        return super().start(name, ["setpriv", "--pdeathsig", "KILL", *command], keep)


class _ControlPlane(ControlPlane):
    """One that pods can reach, and that has nothing of ttfleet's in it."""

    def _start_api(self, attempt):
        folder = self._lab.control_plane
        names = f"subjectAltName=IP:127.0.0.1,IP:{_API_SERVICE},DNS:kubernetes.default.svc"
        extensions = ("-addext", names, "-addext", "keyUsage=digitalSignature,keyCertSign")
        request = ("-key", folder / "server.key", "-subj", "/CN=ttfleet e2e", *extensions)
        run("openssl", "req", "-x509", *request, "-out", folder / "server.crt")
        shutil.copy(folder / "server.crt", folder / "ca.crt")
        super()._start_api(attempt)

    def _run(self, name, flags):
        reachable = {
            "bind-address": "0.0.0.0",
            "advertise-address": API_ADDRESS,
            "endpoint-reconciler-type": "lease",
            "kubelet-preferred-address-types": "InternalIP",
        }
        super()._run(name, {**flags, **reachable} if name == "kube-apiserver" else flags)

    def _install(self):
        client = self._lab.client()
        self.wait("the service account", lambda: client.get("/api/v1/namespaces/default/serviceaccounts/default"))


class Cluster(Rig):
    """While it is open, this thread is inside its network."""

    chips = CHIPS

    def __init__(self, folder):
        self.lab = _TiedLab.at(folder / "lab")
        self.mirror = folder / "mirror"
        ControlNode.__init__(self, folder, self.lab.inventory, self.mirror)
        self.env["KUBECONFIG"] = str(self.lab.kubeconfig)
        self.history = []
        self._programs = _find_programs()
        _lifecycle.make_hosts(self.lab, _lifecycle.LabSize(nodes=len(self.chips), plain_nodes=1))
        self._fit_cards()
        self._fill_mirror()
        self._move_simulator_into_image()
        for name in ("kubectl", "helm"):
            (self.lab.bin / name).symlink_to(self._programs[name])
        with ExitStack() as stack:
            stack.callback(run, "rm", "-rf", "--one-file-system", folder / "nodes")
            stack.enter_context(own_network())
            stack.enter_context(no_cgroups_left())
            stack.callback(lambda: kill(self.lab.running()))
            (folder / "nodes").mkdir()
            _ip("link set lo up")
            air_gap.start_registry(self.lab, folder / "nodes/registry")
            with ThreadPoolExecutor() as pool:
                pushed = pool.submit(air_gap.push_images, self.mirror)
                images.export(images.BUSYBOX, folder / "nodes/busybox.tar")
                self._start(self.lab.machines())
                pushed.result()
            self._cleanup = stack.pop_all()

    def close(self):
        with self._cleanup:
            ControlNode.close(self)

    @property
    def values(self):
        """What points the chart at the registry and the mirror, and its Jobs and agents at the simulated hosts."""
        lab = str(self.lab.folder)
        return {
            "registry": air_gap.REGISTRY,
            "imagePullSecrets": [{"name": air_gap.PULL_SECRET}],
            "mirror": {"volume": {"hostPath": {"path": str(self.mirror)}}},
            "tt-fabric-manager": {"clusterDescriptors": {"hostPath": {"path": str(self.folder / "descriptors")}}},
            "node": {
                "hostRoot": "/run/host",
                "commandPrefix": [str(self.lab.bin / "on-simulated-host")],
                "extraVolumes": [{"name": "lab", "hostPath": {"path": lab}}],
                "extraVolumeMounts": [{"name": "lab", "mountPath": lab}],
            },
        }

    def is_ready(self, name):
        conditions = (self.node(name) or {}).get("status", {}).get("conditions", ())
        return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)

    def _fill_mirror(self):
        self.policies = air_gap.fill_mirror(self, self.lab.mirror, self.mirror)

    def _fit_cards(self):
        for name, count in self.chips.items():
            machine = self.lab.machine(name)
            (machine.hardware / "real-nodes").touch()
            for chip in machine.chips[count:]:
                chip.unplug()
                chip.flash.unlink()
                machine.remove(known_chips.RECORD.path)  # it never had that card
            for chip in machine.chips:
                chip.bind()

    def _move_simulator_into_image(self):
        """The lab's commands run in the Jobs, with the image's own tt-flash and copy of this collection."""
        find = 'cd "$IMAGE_ROOT" && echo /$(echo opt/venv/lib/*/site-packages/ansible_collections/ttfleet/tenstorrent)'
        link = self.lab.folder / "sim/python/ansible_collections/ttfleet/tenstorrent"
        link.unlink()
        link.symlink_to(images.with_root(images.NODE, "sh", "-c", find))
        (self.lab.folder / "sim/flasher-python").write_text("/opt/tt-flash/bin/python")
        shutil.copy(SCRIPTS / "on-simulated-host", self.lab.bin)

    def _start(self, machines):
        _ip(f"link add {_BRIDGE} type bridge", f"link set {_BRIDGE} up")
        _ip(f"address add {API_ADDRESS}/16 dev {_BRIDGE}", f"route add 10.96.0.0/16 dev {_BRIDGE}")
        control_plane = _ControlPlane(self.lab, self._programs)
        control_plane.start()
        self.api = self.lab.client()
        threading.Thread(target=self._record_nodes, daemon=True).start()
        # At 0, it leaves the machine's connection tracking as it is.
        untouched = dict.fromkeys(("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait"), 0)
        flags = {f"conntrack-{name}": value for name, value in untouched.items()}
        # A pod's answer to another would cross the bridge without passing the Service's address.
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # of this network alone
        flags["masquerade-all"] = "true"
        control_plane._run("kube-proxy", {"kubeconfig": self.lab.kubeconfig, "hostname-override": PLAIN, **flags})

        nodes = {one.name: self._start_node(one, f"10.244.{number}") for number, one in enumerate(machines, start=1)}
        wait_for(lambda: all(self._has_joined(*node) for node in nodes.items()), "the nodes")

    def _start_node(self, machine, subnet):
        folder, address = self.folder / "nodes" / machine.name, f"{subnet}.1"
        (folder / "cni").mkdir(parents=True)
        _ip(f"address add {address}/16 dev {_BRIDGE}")
        (folder / "containerd.toml").write_text(CONTAINERD.format(folder=folder, sandbox=images.BUSYBOX))
        (folder / "cni/pods.conf").write_text(json.dumps(_pod_network(subnet)))
        (folder / "kubelet.yml").write_text(yaml.safe_dump({**KUBELET, "address": address}))
        flags = {
            "config": folder / "kubelet.yml",
            "kubeconfig": self.lab.kubeconfig,
            "hostname-override": machine.name,
            "node-ip": address,
        }
        kubelet = [self._programs["kubelet"], *(f"--{flag}={value}" for flag, value in flags.items())]
        path = ("env", f"PATH={images.CONTAINERD}:{os.environ['PATH']}")
        return self.lab.start(machine.name, [*path, *OWN_MACHINE, SCRIPTS / "run-node", folder, machine.root, *kubelet])

    def _has_joined(self, name, process):
        assert process.poll() is None, (self.lab.control_plane / f"{name}.log").read_text()[-3000:]
        return self.is_ready(name)


def _find_programs():
    """conda-forge's Kubernetes, which the lab prefers, has the node's programs too."""
    programs = _programs.find_programs()
    search_path = os.pathsep.join([str(programs["kube-apiserver"].parent), os.environ["PATH"]])
    for name in ("kubelet", "kube-proxy"):
        found = shutil.which(name, path=search_path)
        assert found, f"the end-to-end tests need {name}: put it on PATH, or install micromamba"
        programs[name] = Path(found)
    return programs


def _pod_network(subnet):
    pool = {"subnet": "10.244.0.0/16", "rangeStart": f"{subnet}.2", "rangeEnd": f"{subnet}.254"}
    addresses = {"type": "host-local", "ranges": [[pool]], "routes": [{"dst": "0.0.0.0/0", "gw": API_ADDRESS}]}
    return {"cniVersion": "0.4.0", "name": "pods", "type": "bridge", "bridge": _BRIDGE, "ipam": addresses}


def _ip(*commands):
    run("ip", "-batch", "-", input="\n".join(commands).encode())

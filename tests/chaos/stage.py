"""One lab, made ready for one episode after another."""

from ansible_collections.ttfleet.tenstorrent.apps.lab import _agents, _kubelet, _mirror
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects import node_report
from support.builders import manifest
from support.controller import grant
from support.lab import eventually

from .admin import HEALTH, OWNER, Admin, workload
from .auditor.api import (
    BUDGETS,
    KINDS,
    LEDGER,
    MAINTENANCE,
    MAINTENANCE_POLICIES,
    NODES,
    PODS,
    POLICIES,
    REPAIR,
    REPAIR_POLICIES,
    SYSTEM_MAPS,
    Api,
)
from .auditor.cluster import GATE
from .auditor.spreading import PROTECTIONS

MEMBER, RACK, MESH = "chaos.test/member", "chaos.test/rack", "chaos.test/mesh"
JOBS = "/apis/batch/v1/namespaces/tt-k8s-driver-manager-system/jobs"
JOB_PODS = "/api/v1/namespaces/tt-k8s-driver-manager-system/pods"
NAMES = [f"tt-{number:04}" for number in range(1, 11)]
PRESENT = "feature.node.kubernetes.io/pci-1200_1e52.present"
SKIP = [*(f"{kind}.tenstorrent.com/skip" for kind in KINDS), "maintenance.ttfleet.io/skip"]
_MEMBERS = {"matchLabels": {MEMBER: "true"}}


class Stage:
    def __init__(self, rig):
        """`rig` has an instant node for each of NAMES."""
        self.rig = rig
        self._round = 10
        try:
            self.api = Api(self.rig.lab.kubeconfig)
            self.controllers_kubeconfig = grant(self.rig)
            for folder, _, name in (path.rpartition("/") for path in (OWNER, HEALTH)):
                self.api.call("POST", folder, {"metadata": {"name": name}})
            self.rig.kubectl("create", "role", "gate", "--verb=get", "--resource=configmaps")
            self.rig.kubectl("create", "rolebinding", "gate", "--role=gate", "--group=system:serviceaccounts")
            self._kubelet_port = self.rig.node(NAMES[0])["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
        except BaseException:
            self.close()
            raise

    def close(self):
        self.rig.close()

    def version(self, kind, offset=0):
        """Each episode has versions that no host has seen, so nothing is left prepared from an earlier one."""
        return f"{2 if kind == 'driver' else 19}.{self._round}.{1 + offset}"

    def policy(self, plan, kind):
        return manifest(kind, version=self.version(kind), upgrade=plan.rules[kind], nodeAffinity=_MEMBERS)

    def set_up(self, plan):
        admin = Admin(self.api, [])
        self._clear()
        self._publish_versions()
        self.rig.lab.marker.write_text("" if plan.real_jobs else "instant")  # the kubelet reads it for each Job
        admin.write("PATCH", HEALTH, {"data": {"ok": "true"}})
        for node in NAMES:
            admin.label(node, self.labels(plan, node))
        for node in plan.nodes if plan.drains else ():
            admin.add_pod(workload(node), node, opens=True)
        for node in plan.nodes if plan.drains else ():
            admin.await_pod(workload(node))
        for kind in KINDS:
            admin.write("POST", POLICIES[kind], self.policy(plan, kind))
        if plan.maintenance:
            patch = manifest(MAINTENANCE, id=f"patch-{self._round}", nodeAffinity=_MEMBERS, **plan.maintenance)
            admin.write("POST", MAINTENANCE_POLICIES, patch)
        if plan.repair:
            admin.write("POST", REPAIR_POLICIES, manifest(REPAIR, nodeAffinity=_MEMBERS, **plan.repair))

    def labels(self, plan, node):
        place = NAMES.index(node)
        gate = (None, "true", "false")[place % 3]
        places = {RACK: "ab"[place % 2], MESH: str(place // 2)}
        return {MEMBER: str(node in plan.nodes).lower(), **places, GATE: gate, PRESENT: "true", **dict.fromkeys(SKIP)}

    def register(self, node):
        """As its kubelet would after the Node was deleted."""
        self.api.call("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}")
        _kubelet.register(self.rig.api, self.rig.lab.machine(node), self._kubelet_port)

    def clear_host_faults(self, node):
        for fault in self.rig.lab.folder.glob(f"sim/{node}/faults/[!.]*"):
            self.rig.fault(node, fault.name, clear=True)

    def _clear(self):
        """Also what an episode that broke a promise has left."""
        api = self.api
        for node in NAMES:
            self.clear_host_faults(node)
            if not api.get(f"{NODES}/{node}"):
                self.register(node)
            if not api.get(f"{node_report.PATH}/{node}"):  # it went with its Node, and a new agent would write it
                machine = self.rig.lab.machine(node)
                _agents.Agents(self.rig.api, [machine]).report(machine)
        for pod in api.get(PODS)["items"]:
            api.call("PATCH", f"{PODS}/{pod['metadata']['name']}", {"metadata": {"finalizers": None}})
        policies = (*POLICIES.values(), MAINTENANCE_POLICIES, REPAIR_POLICIES)
        for path in (*policies, BUDGETS, PODS, JOBS, JOB_PODS, f"{SYSTEM_MAPS}/{LEDGER}"):
            api.call("DELETE", path, {"propagationPolicy": "Background"})
        eventually(lambda: not any(api.get(path)["items"] for path in (PODS, JOBS, JOB_PODS)), "the pods to go")
        for node in NAMES:
            annotations = api.get(f"{NODES}/{node}")["metadata"].get("annotations", {})
            marks = dict.fromkeys(key for key in annotations if "ttfleet.io/" in key or "/cordoned-" in key)
            metadata = {"annotations": marks | dict.fromkeys(PROTECTIONS), "labels": dict.fromkeys(PROTECTIONS)}
            api.call("PATCH", f"{NODES}/{node}", {"metadata": metadata, "spec": {"unschedulable": None}})
            conditions = api.get(f"{NODES}/{node}")["status"]["conditions"]
            if (kept := [one for one in conditions if one.get("reason") != "TtfleetRollout"]) != conditions:
                api.call("PATCH", f"{NODES}/{node}/status", {"status": {"conditions": kept}})
            for name in ("var/lib/ttfleet/flash.json", "var/lib/ttfleet/maintenance.json", "run/reboot-required"):
                (self.rig.lab.folder / "hosts" / node / name).unlink(missing_ok=True)

    def _publish_versions(self):
        self._round += 1
        mirror = self.rig.lab.mirror
        for offset in (-1, 0, 1):
            driver, firmware = (self.version(kind, offset) for kind in KINDS)
            (mirror / f"ttkmd-{driver}.tar.gz").write_bytes(_mirror.driver_source(driver))
            (mirror / f"fw_pack-{firmware}.fwbundle").write_bytes(_mirror.firmware_bundle(firmware))

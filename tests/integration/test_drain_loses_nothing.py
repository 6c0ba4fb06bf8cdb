"""Promise 12 on one lab: the drain beside the real kubectl, and disruption budgets beside the real API server."""

import re
import subprocess

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.cluster import Cluster
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.workloads import Workloads
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.drain.disruptions import budget_objections
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.drain.pod_filter import evacuation
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.drain_rules import DrainRules
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.selectors import Selector
from support.admission import webhook
from support.builders import GATE, manifest
from support.controller import Controller
from support.lab import ROOT, eventually

PODS, BUDGETS = "/api/v1/namespaces/{}/pods", "/apis/policy/v1/namespaces/{}/poddisruptionbudgets"
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DEVICE = {"name": "device", "hostPath": {"path": "/dev/tenstorrent"}}
DISK, CACHE = {"name": "disk", "emptyDir": {}}, {"name": "cache", "emptyDir": {"sizeLimit": "1Gi"}}
MEMORY = {"name": "shm", "emptyDir": {"medium": "Memory"}}
# Of kinds that the API server does not serve, so that nothing replaces or collects their pods.
CONTROLLER = {"apiVersion": "example.com/v1", "kind": "Trainer", "name": "t", "uid": "1", "controller": True}
OWNER = {"apiVersion": "example.com/v1", "kind": "Project", "name": "p", "uid": "2"}
ORPHANED = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "gone", "uid": "3", "controller": True}

KINDS = {
    "plain": {},
    "bare": {"owners": []},
    "only-owned": {"owners": [OWNER]},
    "controller-second": {"owners": [OWNER, CONTROLLER]},
    "bare-and-safe": {"owners": [], "annotations": {SAFE: "true"}},
    "bare-with-disk": {"owners": [], "volumes": [DISK]},
    "orphaned-daemon": {"owners": [ORPHANED, OWNER]},
    "disk": {"volumes": [DISK]},
    "disk-and-memory": {"volumes": [DISK, MEMORY]},
    "one-of-two-marked": {"volumes": [DISK, CACHE], "annotations": {f"{SAFE}-local-volumes": "cache"}},
    "host-path": {"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]},
    "unready-with-disk": {"volumes": [DISK], "status": {"conditions": [{"type": "Ready", "status": "False"}]}},
}
EXCEPTIONS = {
    "memory": {"volumes": [MEMORY]},
    "huge-pages": {"volumes": [{"name": "huge", "emptyDir": {"medium": "HugePages-1Gi"}}]},
    "both-marked": {"volumes": [DISK, CACHE], "annotations": {f"{SAFE}-local-volumes": "disk,cache"}},
    "pod-marked": {"volumes": [DISK], "annotations": {SAFE: "true"}},
}
PLEADING = {
    "unsafe": {"annotations": {SAFE: "false"}},
    "pinned": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
}
NEVER = {
    "mirror": {"owners": [], "annotations": {"kubernetes.io/config.mirror": "hash"}},
    "finished-with-disk": {"volumes": [DISK], "status": {"phase": "Succeeded"}},
    "failed-and-bare": {"owners": [], "status": {"phase": "Failed"}},
}


@pytest.fixture(scope="module")
def lab(make_module_rig):
    return make_module_rig(nodes=4, instant=True)


@pytest.fixture
def rig(lab):
    yield lab
    for path in (BUDGETS, PODS):
        lab.api.call("DELETE", path.format("default"), {"gracePeriodSeconds": 0})


def add(rig, name, node="tt-0001", *, namespace="default", owners=(CONTROLLER,), annotations=None, status=None, **spec):
    metadata = {"name": name, "labels": {"app": name.partition(".")[0]}, "ownerReferences": list(owners)}
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}], **spec}
    path = PODS.format(namespace)
    rig.api.call("POST", path, {"metadata": {**metadata, "annotations": annotations}, "spec": spec})
    if node.startswith("tt-"):
        eventually(lambda: rig.api.get(f"{path}/{name}")["status"]["phase"] == "Running", f"pod {name}", pause=0.01)
    if status:
        rig.api.call("PATCH", f"{path}/{name}/status", {"status": status})


def add_budget(rig, name, app, *, namespace="default", **spec):
    selector = {"selector": {"matchLabels": {"app": app}}} if app else {}
    rig.api.call("POST", BUDGETS.format(namespace), {"metadata": {"name": name}, "spec": {**selector, **spec}})
    path = f"{BUDGETS.format(namespace)}/{name}"
    eventually(lambda: rig.api.get(path)["status"].get("observedGeneration"), f"budget {name}", pause=0.01)


def recipe(rig, start, **variables):
    """Runs the manual's commands that begin so."""
    script = re.search(rf"```sh\n({start}[^`]*)```", (ROOT / "docs/reference/policies.md").read_text())[1]
    environment = {**rig.env, **variables, "PATH": f"{rig.lab.bin}:{rig.env['PATH']}"}
    subprocess.run(["sh", "-ec", script], env=environment, check=True)


def kubectl_protects(rig, *flags):
    command = [rig.lab.bin / "kubectl", "drain", "tt-0001", "--dry-run=client", "--ignore-daemonsets", *flags]
    errors = subprocess.run(command, env=rig.env, capture_output=True, text=True).stderr.splitlines()
    return {
        name for line in errors if line.startswith("cannot delete") for name in re.findall(r"default/([-\w.]+)", line)
    }


def test_the_drain_spares_what_kubectl_drain_protects(rig):
    for kind, fields in (KINDS | EXCEPTIONS | PLEADING | NEVER).items():
        add(rig, f"{kind}.other", **fields)
        add(rig, f"{kind}.device", **{**fields, "volumes": [DEVICE, *fields.get("volumes", ())]})

    def named(kinds, *endings):
        return {f"{kind}.{ending}" for kind in kinds for ending in endings or ("device", "other")}

    pods, everyone = Workloads(rig.api).pods("tt-0001"), set(rig.pods())
    assert kubectl_protects(rig) >= named(EXCEPTIONS) | named(["orphaned-daemon", "only-owned", "disk"])
    for force, delete in ((True, True), (True, False), (False, True), (False, False)):
        protected = kubectl_protects(rig, f"--force={force}", f"--delete-emptydir-data={delete}") - named(EXCEPTIONS)
        found = evacuation(pods, [DrainRules(force, delete, others=Selector())], gates=(), namespace="")
        spared = protected | named(PLEADING, "other") | named(NEVER)
        assert {pod.name for pod in found.evict} == everyone - spared
        assert {pod.name for pod, _ in found.refused} == {name for name in protected if name.endswith(".device")}

    drain = {"ttfleet.tenstorrent.drain": {"name": "tt-0001", "timeout": 0}}
    assert "disk.device (has an emptyDir" in rig.play(drain, ok=False).output
    assert (set(rig.pods()), rig.cordon_order()) == (everyone, [])
    for pod, _ in found.refused:
        rig.api.call("DELETE", f"{PODS.format('default')}/{pod.name}", {"gracePeriodSeconds": 0})
    rig.play(*({"ttfleet.tenstorrent.drain": {"name": "tt-0001", "state": state}} for state in ("drained", "released")))
    assert set(rig.pods()) == spared - {pod.name for pod, _ in found.refused}


def test_a_webhook_is_told_that_a_dry_run_is_one(rig):
    add(rig, "broker")
    workloads = Workloads(rig.api)
    pods = workloads.pods("tt-0001")
    with webhook(rig, "pods/eviction") as requests:
        eventually(lambda: workloads.dry_run(pods, 0) and requests, "the webhook to be called")
        assert {one["dryRun"] for one in requests} == {True}
        assert "deletionTimestamp" not in rig.pods()["broker"]["metadata"]
        workloads.evict(pods)
        assert requests[-1]["dryRun"] is False


def test_budgets_are_foretold_as_the_api_server_applies_them(rig):
    ready, unready = (
        {"phase": "Running", "conditions": [{"type": "Ready", "status": is_}]} for is_ in ("True", "False")
    )
    for name in ("free", "shut", "twice", "met.mate"):
        add(rig, name, "elsewhere", status=ready)
    for name in ("met", "unmet", "always", "twice.unready"):
        add(rig, name, "elsewhere", status=unready)
    for name in ("shut.pending", "twice.pending"):
        add(rig, name, "elsewhere")
    rig.kubectl("create", "namespace", "whole")
    eventually(lambda: rig.api.get("/api/v1/namespaces/whole/serviceaccounts/default"), "the namespace")
    add(rig, "any", "elsewhere", namespace="whole", status=ready)
    for app in ("shut", "met", "unmet"):
        add_budget(rig, app, app, minAvailable=1)
    add_budget(rig, "always", "always", minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow")
    add_budget(rig, "no-selector", "", minAvailable=9)
    add_budget(rig, "empty-selector", "", namespace="whole", selector={}, minAvailable=1)
    for name in ("one", "two"):
        add_budget(rig, name, "twice", minAvailable=0)

    workloads = Workloads(rig.api)
    pods, budgets = workloads.pods("elsewhere"), workloads.disruption_budgets()
    denied = workloads.evict(pods, dry=True)

    refused = {pod.name for pod in pods if pod.uid in denied}
    assert refused == {"shut", "twice", "twice.unready", "met.mate", "unmet", "any"}
    assert {pod.name for pod in pods if budget_objections([pod], budgets)} == refused


def test_the_upgrade_step_clears_the_old_default(rig):
    crd = yaml.safe_load((ROOT / "crds/tenstorrentdriverpolicies.yaml").read_text())
    old = yaml.safe_load(yaml.safe_dump(crd))
    field = old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for name in ("spec", "upgradePolicy", "drain", "deleteEmptyDir"):
        field = field["properties"][name]
    policy, path = (
        manifest("driver", drain={"force": True}),
        "/apis/driver.tenstorrent.com/v1alpha1/tenstorrentdriverpolicies",
    )

    def install(definition, default):
        rig.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=yaml.safe_dump(definition))
        admitted = lambda: rig.api.call("POST", f"{path}?dryRun=All", {**policy, "metadata": {"name": "x"}})  # noqa: E731
        eventually(lambda: admitted()["spec"]["upgradePolicy"]["drain"].get("deleteEmptyDir") is default, "the CRD")

    def rules():
        return [(one.drain.force, one.drain.delete_empty_dir) for one in Cluster(rig.api).policies()]

    field["default"] = True
    install(old, True)
    rig.apply(policy, manifest("firmware"))
    install(crd, None)
    assert rules() == [(True, True), (False, False)]

    recipe(rig, "kubectl get ttdp,ttfwp")

    assert rules() == [(True, False), (False, False)]
    assert [rig.status(kind) for kind in ("driver", "firmware")] == [{"observedGeneration": -1}] * 2
    rig.kubectl("delete", "ttdp,ttfwp", "--all")


def test_a_playbook_and_then_the_controller_meet_pods_that_may_not_go(rig):
    opens, privileged = {"lab.ttfleet.io/opens-device": "true"}, {"name": "dev", "hostPath": {"path": "/dev"}}
    add(rig, "data", "tt-0001", volumes=[DEVICE, DISK])
    add(rig, "twice", "tt-0002", volumes=[DEVICE])
    add(rig, "privileged", "tt-0003", volumes=[privileged], annotations=opens)
    add(rig, "database", "tt-0003", volumes=[DISK])
    for name in ("pair.a", "pair.b"):
        add(rig, name, "tt-0004", volumes=[DEVICE], nodeSelector={"kubernetes.io/hostname": "tt-0004"})
    for name, app, least in (("one", "twice", 0), ("two", "twice", 0), ("pair", "pair", 1)):
        add_budget(rig, name, app, minAvailable=least)
    causes = {
        "tt-0001": "default/data (has an emptyDir",
        "tt-0002": "default/one, default/two",
        "tt-0004": "Budget default/pair",
    }
    rig.history.clear()

    plan, run = rig.plan(manifest("firmware")), rig.rollout(manifest("firmware"))

    for name, cause in causes.items():
        assert (plan[name]["wave"], cause in plan[name]["blockedBy"][0], cause in run.row(name)) == (None, True, True)
    assert (plan["tt-0003"]["evicts"], rig.versions("tt-0003")[1]) == (["default/privileged"], "19.8.0.0")
    assert (rig.cordon_order(), set(rig.pods())) == (["tt-0003"], {"data", "twice", "database", "pair.a", "pair.b"})

    # Every Job's pod now gets a sidecar, first in its spec and in its status.
    sidecar = [{"op": "add", "path": "/spec/containers/0", "value": {"name": "a-proxy", "image": "proxy"}}]
    with webhook(rig, "pods", sidecar, objectSelector={"matchLabels": {"ttfleet.io/component": "node"}}) as injected:
        add(rig, "privileged", "tt-0003", volumes=[privileged], annotations=opens)
        rig.apply(manifest("driver", drain={"podSelectorLabel": "app=database"}))
        controller = Controller(rig)
        controller.reaches("driver", {**dict.fromkeys(causes, "Pending/PodNotEvictable"), "tt-0003": "Done/Ready"})
        assert all(cause in rig.entry("driver", name)["message"] for name, cause in causes.items())
        assert (rig.cordon_order(), "database" in rig.pods(), bool(injected)) == (["tt-0003"], True, True)

        # As far as anyone can tell, these two may start elsewhere. So one goes, and the other waits for that.
        for name in ("duo.a", "duo.b"):
            add(rig, name, "tt-0002", volumes=[DEVICE])
        add_budget(rig, "duo", "duo", minAvailable=1)
        rig.api.call("DELETE", f"{BUDGETS.format('default')}/two")
        controller.until(lambda: rig.states("driver")["tt-0002"] == "Draining/EvictionBlocked", "the second eviction")
        assert "budget duo" in rig.entry("driver", "tt-0002")["message"]

        recipe(rig, "kubectl annotate node", NODE="tt-0002")
        controller.until(lambda: rig.states("driver")["tt-0002"] == "Pending/ExternalCordon", "the node to be given up")
        controller.until(lambda: not rig.slots(), "its slot to be freed")
        assert (rig.is_cordoned("tt-0002"), GATE in rig.labels("tt-0002")) == (True, False)
        controller.stop()

"""The doctor's rules, on plain values. The lab tests run the fixes."""

import json
import re
import shlex
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.doctor._doctor import _slots_at, as_text
from ansible_collections.ttfleet.tenstorrent.apps.doctor._evidence import Case, Evidence, Lease, Objects
from ansible_collections.ttfleet.tenstorrent.apps.doctor._findings import Code
from ansible_collections.ttfleet.tenstorrent.apps.doctor._rules import diagnose, services
from ansible_collections.ttfleet.tenstorrent.apps.doctor._shell import Shell
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.flash_record import FlashRecord
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders import Holder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.programs import Programs
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._playbook.options import new_setup
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.driver import KMD_VERSION
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.group_membership import (
    GroupMembership,
    fabric_of,
    group_of,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.host_identity import InventoryHost
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups.readiness import member_state
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import (
    Canary,
    Ledger,
    Release,
    Rollout,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import cordon, node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Node
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import HostOptions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.health_gates import GateReading
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Peers, Run
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import Reason, State, Status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._text import timestamp
from support.builders import NOW, facts, failure, node, patched, pod, policy, slot, snapshot
from support.lab import ROOT

DRIVER, FIRMWARE = policy("driver", file=""), policy("firmware", file="")
LEADER, OLD = Lease("ops", "me", NOW, True), timestamp(NOW - 3600)
OVER_SSH = Shell(inventories=("hosts.ini",), policy_file="fleet.yml")
CURRENT = facts("2.8.0")
MESH = [node(name, {"m": "a"}) for name in ("n1", "n2")]


def fleet(*policies, nodes=(), shell=None, ledger=None, objects=None, programs=None, volumes=(), **fields):
    """Unless it has an inventory, a controller leads."""
    nodes, shell, ledger = {one.name: one for one in nodes or [node()]}, shell or Shell(), ledger or Ledger()
    membership, told = GroupMembership((name, group_of(policies, one)) for name, one in nodes.items()), {}
    cabled = GroupMembership((name, fabric_of(one)) for name, one in nodes.items())
    peers = Peers(
        {one.key: set(nodes) for one in policies}, nodes=nodes, membership=membership, member_states=told, cabled=cabled
    )
    run = Run("doctor", started=NOW, retry=False)
    cases = {
        name: Case(
            snapshot(*policies, node=one, ledger=ledger, peers=peers, run=run, **fields),
            InventoryHost(name) if shell.inventories else None,
            programs,
            volumes,
        )
        for name, one in nodes.items()
    }
    told |= {name: member_state(case.snapshot) for name, case in cases.items() if case.snapshot.group}
    live = frozenset(name for name, one in ledger.slots.items() if next(iter(cases.values())).snapshot.is_live(one))
    objects = Objects(**{"leases": [] if shell.inventories else [LEADER], **(objects or {})})
    return Evidence(NOW, cases, policies, ledger, live, objects, shell)


def found(*policies, **fields):
    return {finding.code: finding for finding in diagnose(fleet(*policies, **fields))}


def failed(message, reason="BuilderCrashLoop", of=DRIVER, **ledger):
    return Ledger(failures=(replace(failure(of, "n1", NOW - 60, reason), message=message),), **ledger)


def marked(status, at=NOW, of=DRIVER, version="2.7.0"):
    return patched(
        node(), node_status.marks(node(), [node_status.Report(of, status, version)], observed_at=at, now=at, also=None)
    )


def own(component, *, created=OLD, spec=None, **status):
    metadata = {"name": "ours", "namespace": "ops", "labels": {"ttfleet.io/component": component}}
    metadata |= {"creationTimestamp": created, "ownerReferences": [{"kind": "DaemonSet", "name": "agents"}]}
    pod_spec = {"nodeName": "n1", "containers": [spec or {}]}
    return {"metadata": metadata, "spec": {**pod_spec, "template": {"spec": pod_spec}}, "status": status}


def budget(healthy, expected, since=NOW):
    status = {
        "currentHealthy": healthy,
        "expectedPods": expected,
        "conditions": [{"lastTransitionTime": timestamp(since)}],
    }
    return {"metadata": {"name": "keep", "namespace": "ml"}, "spec": {"selector": {}}, "status": status}


def with_gate(problem, **fields):
    gate = {
        "name": "ceph",
        "expression": "status.ok",
        "object": {"apiVersion": "ceph.io/v1", "kind": "Ceph", "name": "a"},
    }
    gated = policy("driver", file="", upgrade={"healthGates": [gate]})
    return found(gated, gate_readings={gated.health_gates[0].id: GateReading(NOW, problem)}, **fields)


HOLDER = (Holder(42, "train"),)
HEALTHY = {
    "no policy": lambda: found(objects={"leases": []}),
    "at its policy, with no controller": lambda: found(DRIVER, host=CURRENT, objects={"leases": []}),
    "due, under a controller": lambda: found(DRIVER, FIRMWARE, pods=(pod(),)),
    "due, by a file": lambda: found(policy("driver"), shell=OVER_SSH),
    "a playbook prepares": lambda: found(
        DRIVER, nodes=[marked(node_status.PREPARING, NOW - 300)], objects={"leases": []}
    ),
    "the agent lags": lambda: found(
        DRIVER, nodes=[marked(Status(State.DONE), version="2.8.0")], objects={"leases": []}
    ),
    "in mid-flash": lambda: found(
        FIRMWARE,
        host=facts(None, holders=HOLDER, flash=FlashRecord("running", "19.8.0.0", "", ())),
        ledger=Ledger({"n1": slot(run="other")}),
        volumes=("data",),
    ),
    "no device": lambda: found(DRIVER, nodes=[Node("cpu", ready=False)], host=facts(None, (), headers=False)),
    "a workload outside a cluster": lambda: found(
        policy("driver"), nodes=[node(in_cluster=False)], host=replace(CURRENT, holders=HOLDER), shell=OVER_SSH
    ),
    "a holder that is evicted": lambda: found(DRIVER, host=facts(holders=(Holder(9, "x", "job"),)), pods=(pod(),)),
    "a holder that hooks stop": lambda: found(DRIVER, host=facts(holders=HOLDER), options=HostOptions(has_hooks=True)),
    "headers that will be installed": lambda: found(
        DRIVER, host=facts(headers=False), options=HostOptions(install_packages=True)
    ),
    "tools that a Job brings": lambda: found(
        FIRMWARE, DRIVER, programs=Programs({"gcc-13": "gcc"}, {"tt-flash": "no"})
    ),
    "a cordon with nothing due": lambda: found(DRIVER, host=CURRENT, nodes=[node(unschedulable=True)]),
    "a pause with nothing due": lambda: found(DRIVER, host=CURRENT, ledger=Ledger(pauses={"*": NOW})),
    "a budget that is recovering": lambda: found(DRIVER, pods=(pod(),), objects={"budgets": [budget(1, 2)]}),
    "a failure, edited since": lambda: found(policy("driver", file="", version="2.9.0"), ledger=failed("x")),
    "a failure, mended since": lambda: found(DRIVER, host=CURRENT, ledger=failed("x")),
    "a gate that our turn closes": lambda: with_gate("unwell", ledger=Ledger({"n2": slot(run="other")})),
    "a closed window": lambda: found(
        policy("driver", file="", upgrade={"windows": [{"start": "01:00", "end": "05:00"}]}), objects={"leases": []}
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_fleet_has_no_findings(name):
    assert HEALTHY[name]() == {}


CANARY = policy("driver", upgrade={"canary": {"nodes": 1, "soakSeconds": 5}})
CORDONED = patched(node(), cordon.impose(node(), [(DRIVER.kind, "fleet")], (), NOW - 600))
CRASH = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"reason": "OOMKilled"}}}
STANDING_DOWN = {"type": "StandingDown", "message": "ttfleet stands down: the vendor's controller runs (tt/manager)"}
NO_WAY_OUT = {"type": "Ready", "reason": "InvalidPolicy", "message": "cannot download https://example.com: timed out"}


def with_condition(condition):
    return {"manifests": {DRIVER.key: {"status": {"conditions": [condition]}}}}


# By code and a part of the fix.
UNWELL = {
    (Code.COMPILER_MISSING, "-a 'apt-get --yes install gcc-13'"): lambda: found(
        policy("driver"), shell=OVER_SSH, programs=Programs({"gcc-13": "gcc 13"})
    ),
    (Code.HEADERS_MISSING, "ssh n1 'sudo dnf --assumeyes install kernel-devel-5.14.0-1.el9'"): lambda: found(
        DRIVER, host=replace(facts(headers=False), kernel="5.14.0-1.el9")
    ),
    (Code.DEVICE_IN_USE, "kill 42"): lambda: found(DRIVER, host=facts(holders=HOLDER)),
    (Code.DEVICE_IN_USE, "kubectl delete pod -n ml job"): lambda: found(
        FIRMWARE, host=facts(holders=(Holder(9, "x", "job"),)), pods=(pod(uses_device=False, owner_kind="DaemonSet"),)
    ),
    (Code.TOOL_BROKEN, "-m ttfleet.tenstorrent.tools"): lambda: found(
        shell=OVER_SSH, programs=Programs(broken={"tt-smi": "tt-smi --version failed: GLIBC_2.38 not found"})
    ),
    (Code.HOST_MANAGED, "migrate_dkms"): lambda: found(policy("driver"), shell=OVER_SSH, host=facts(dkms=("/x",))),
    (Code.HOST_UNSUPPORTED, "skip=true"): lambda: found(DRIVER, host=facts(unsupported="Talos")),
    (Code.DRIVER_NOT_LOADED, "modprobe tenstorrent"): lambda: found(FIRMWARE, host=facts(None)),
    (Code.CHIP_UNHEALTHY, "ttfleet reset n1"): lambda: found(host=facts(stalled=("0000:01:00.0",))),
    (Code.INCOMPATIBLE_VERSIONS, "EDITOR"): lambda: found(policy("driver"), host=facts("2.1.0", ("80.17.0.0",))),
    (Code.NO_DEVICE, "present-"): lambda: found(host=facts(None, ())),
    (Code.NODE_NOT_READY, "restart kubelet"): lambda: found(nodes=[node(ready=False)]),
    (Code.NODE_NOT_FOUND, "use-context"): lambda: found(obstacle=Status(State.PENDING, Reason.NODE_NOT_FOUND)),
    (Code.VERSION_LABEL_WRONG, "kmd-version=2.7.0"): lambda: found(nodes=[node(labels={KMD_VERSION: "2.9.0"})]),
    (Code.FIRMWARE_REFUSED, '{"flasher":{"allowDowngrade":true}}'): lambda: found(
        FIRMWARE, host=facts(firmware=("19.9.0.0",))
    ),
    (Code.NO_CANARY, "kubectl edit"): lambda: found(policy("driver", file="", upgrade={"canary": {"selector": "a=b"}})),
    (Code.INVALID_POLICY, "kubectl edit"): lambda: found(policy("driver", file="", upgrade={"maxParallel": "x"})),
    (Code.NO_MATCHING_NODES, "kubectl edit"): lambda: found(
        policy("driver", file="", nodeSelector={"matchLabels": {"a": "b"}})
    ),
    (Code.NODE_CONFLICT, '"operator":"NotIn","values":["n1"]'): lambda: found(
        policy("driver", "first", file="", nodeSelector={"matchLabels": {"a": "b"}}),
        DRIVER,
        nodes=[node(labels={"a": "b"}), node("n2")],
    ),
    (Code.DOWNLOAD_FAILED, 'set env deployment ours -n ops HTTPS_PROXY="${PROXY:?'): lambda: found(
        DRIVER,
        objects={**with_condition(NO_WAY_OUT), "deployments": [own("controller", spec={"args": ["--agent-wait=0"]})]},
    ),
    (Code.EVICTION_BLOCKED, "kubectl get pods"): lambda: found(
        DRIVER, pods=(pod(),), objects={"budgets": [budget(1, 2, NOW - 600)]}
    ),
    (Code.VOLUMES_ATTACHED, "ttfleet detach n1"): lambda: found(
        DRIVER,
        nodes=[marked(Status(State.DRAINING, Reason.VOLUMES_ATTACHED))],
        ledger=Ledger({"n1": slot(run="other")}),
        volumes=("data",),
    ),
    (Code.HEALTH_GATE_CLOSED, "kubectl describe ceph.ceph.io a"): lambda: with_gate("unwell"),
    (Code.NO_WINDOW_FITS, "kubectl edit"): lambda: found(
        policy("driver", file="", upgrade={"windows": [{"start": "01:00", "end": "01:01"}]})
    ),
    (Code.AUTO_UPGRADE_DISABLED, '"autoUpgrade":true'): lambda: found(
        policy("driver", file="", upgrade={"autoUpgrade": False})
    ),
    (Code.PAUSED, "ttfleet resume driver/fleet"): lambda: found(DRIVER, ledger=Ledger(pauses={"driver/fleet": NOW})),
    (Code.RUN_DIED, "policy=fleet.yml"): lambda: found(
        policy("driver"), shell=OVER_SSH, ledger=Ledger({"n1": slot(heartbeat=NOW - 600)})
    ),
    (Code.UNREADABLE_MARK, "ttfleet rebuild"): lambda: found(
        DRIVER, nodes=[node(annotations={"ttfleet.io/cordon": "x"})]
    ),
    (Code.SLOT_OVERDUE, "flash.log"): lambda: found(DRIVER, ledger=Ledger({"n1": slot(deadline=NOW - 1)})),
    (Code.NODE_PARKED, "ttfleet retry n1"): lambda: found(DRIVER, ledger=failed("", slots={"n1": slot(parked="why")})),
    (Code.NODE_RELEASED, "ttfleet retry n1"): lambda: found(
        DRIVER, ledger=failed("x", released={"n1": Release(NOW, True)})
    ),
    (Code.CORDON_LEFT_BEHIND, "rollout"): lambda: found(policy("driver"), shell=OVER_SSH, nodes=[CORDONED]),
    (Code.CANARY_NOT_WATCHED, "rollout"): lambda: found(
        CANARY,
        shell=OVER_SSH,
        nodes=[node(), node("n2")],
        ledger=Ledger(rollouts={CANARY.failure_key: Rollout(CANARY.stamp, {"n2": Canary((), (), since=NOW - 600)})}),
    ),
    (Code.NO_CONTROLLER, "ttfleet controller"): lambda: found(DRIVER, objects={"leases": []}),
    (Code.NO_CONTROLLER, "ttfleet.tenstorrent.rollout -i hosts.ini"): lambda: found(
        DRIVER, shell=Shell(inventories=("hosts.ini",)), nodes=[marked(node_status.PREPARING, NOW - 7200)]
    ),
    (Code.STALE_LEASE, "ttfleet controller"): lambda: found(
        DRIVER,
        nodes=[marked(node_status.PREPARING, NOW - 30)],
        objects={"leases": [Lease("ops", "me", NOW - 30, False)]},
    ),
    (Code.GROUP_TOO_LARGE, '"maxUnavailable":2'): lambda: found(
        policy("driver", file="", upgrade={"groupBy": "m", "maxUnavailable": 1}), nodes=MESH
    ),
    (Code.TWO_CONTROLLERS, "--replicas=0"): lambda: found(objects={"leases": [LEADER, replace(LEADER, namespace="b")]}),
    (Code.VENDOR_OPERATOR_RUNNING, "scale deployment manager -n tt --replicas=0"): lambda: found(
        DRIVER, objects=with_condition(STANDING_DOWN)
    ),
    (Code.POD_CRASH_LOOPING, "set resources daemonset agents -n ops --limits=memory=384Mi"): lambda: found(
        objects={
            "own_pods": [own("agent", spec={"resources": {"limits": {"memory": "192Mi"}}}, containerStatuses=[CRASH])]
        }
    ),
    (Code.POD_NOT_STARTING, "describe pod ours"): lambda: found(
        objects={"own_pods": [own("controller", conditions=[{"type": "PodScheduled", "status": "False"}])]}
    ),
    (Code.AGENT_MISSING, "describe daemonset ours"): lambda: found(objects={"agents": [own("agent")]}),
    (Code.AGENT_MISSING, "agent.enabled=true"): lambda: found(objects={"reports": {"n2": {"spec": {}}}}),
}


@pytest.mark.parametrize(("code", "fix"), UNWELL)
def test_each_trouble_is_one_finding_with_its_fix(code, fix):
    findings = UNWELL[code, fix]()
    assert list(findings) == [code]
    assert fix in findings[code].fix
    assert subprocess.run(["sh", "-n", "-c", findings[code].fix]).returncode == 0


@pytest.mark.parametrize(
    ("reason", "message", "code", "first"),
    [
        ("", "a build for kernel 6.8 needs gcc 11, which built it: install gcc-11, or set x", Code.COMPILER_MISSING, "install gcc-11'"),
        ("", "tt-kmd 2.8.0 does not build for kernel 6.8:\ncannot download", Code.BUILD_FAILED, ""),
        ("", "the devices are in use by pid 7 (a b) in pod ml/job", Code.DEVICE_IN_USE, "delete pod -n ml job"),
        ("", "the devices are in use by pid 7 (a)", Code.DEVICE_IN_USE, "if grep -qsx 7 /proc/driver"),
        ("", "tt-kmd 2.8.0 seemed to load, but the kernel runs 2.7.0", Code.OLD_MODULE_LOADED, ""),
        ("", "/opt/ttfleet/tt-smi --version failed: GLIBC_2.38", Code.TOOL_BROKEN, ""),
        ("", "cannot download https://example.com: timed out", Code.DOWNLOAD_FAILED, ""),
        ("", "tt-kmd 2.8.0 does not load: The signing key is not enrolled", Code.SIGNATURE_REFUSED, ""),
        ("", "the image x does not run `ttfleet node`", Code.IMAGE_UNUSABLE, ""),
        ("", "something new", Code.UPGRADE_FAILED, ""),
        ("RebootFailed", "the host did not reboot: its boot ID is the same", Code.REBOOT_FAILED, ""),
        ("HookFailed", "a task failed: cannot download", Code.HOOK_FAILED, ""),
        ("CanaryUnhealthy", "this canary turned unhealthy", Code.CANARY_UNHEALTHY, ""),
        ("ValidationFailed", "validation burn-in failed: it does not load", Code.VALIDATION_FAILED, ""),
        ("LinksLost", "links that it had before are down", Code.LINKS_LOST, ""),
    ],
)  # fmt: skip
def test_a_failure_is_told_by_its_cause_and_ends_in_a_retry(reason, message, code, first):
    findings = found(DRIVER, nodes=[node(), node("n2")], ledger=failed(message, reason or "BuilderCrashLoop"))
    assert list(findings) == [code, Code.ROLLOUT_HALTED]
    assert message in findings[code].message
    *before, last = findings[code].steps
    assert (first in "".join(before), bool(before), last) == (True, bool(first), "ttfleet retry n1")


def test_a_failure_takes_the_fix_of_its_cause_for_as_long_as_that_lasts():
    ledger = failed("a build for kernel 6.8.0 needs headers at /x: install linux-headers-6.8.0")
    (lasting,) = diagnose(fleet(DRIVER, host=facts(headers=False), ledger=ledger))
    assert lasting.fix == "ssh n1 'sudo apt-get --yes install linux-headers-6.8.0' && ttfleet retry n1"
    assert [one.fix for one in diagnose(fleet(DRIVER, ledger=ledger))] == ["ttfleet retry n1"]


def test_nodes_that_are_cabled_together_are_told_to_go_as_a_group():
    nodes = [node(name, {"tenstorrent.com/fabric.group": "n1"}) for name in ("n1", "n2")]
    assert '"groupBy":"tenstorrent.com/fabric.group"' in found(DRIVER, nodes=nodes)[Code.CABLED_TO_OTHERS].fix


def test_a_member_that_holds_up_its_group_can_be_left_out():
    nodes = [MESH[0], replace(MESH[1], unschedulable=True)]
    blocked = found(policy("driver", file="", upgrade={"groupBy": "m"}), nodes=nodes)[Code.GROUP_BLOCKED]
    assert (blocked.node, blocked.fix) == ("n2", "ttfleet release n2")


def test_no_fix_reboots_a_host_whose_flash_is_half_written():
    host = facts(stalled=("0000:01:00.0",), flash=FlashRecord("damaged", "19.8.0.0", "", ("gone",)))
    ledger = failed(
        "gone did not return", "FlashJobFailed", FIRMWARE, slots={"n1": slot(parked="why", bound=("gone",))}
    )
    findings = found(FIRMWARE, host=host, ledger=ledger)
    assert Code.FLASH_INCOMPLETE in findings
    assert {finding.fix for finding in findings.values()} == {"ttfleet retry n1"}


def test_standing_down_is_said_once():
    findings = found(DRIVER, objects=with_condition(STANDING_DOWN))
    assert findings[Code.VENDOR_OPERATOR_RUNNING].message == STANDING_DOWN["message"]


def test_a_gate_that_our_own_cordon_may_close_says_so():
    findings = with_gate("unwell", ledger=Ledger({"n2": slot(parked="a chip is gone")}))
    assert "n2 is still out of service" in findings[Code.HEALTH_GATE_CLOSED].message


def test_an_edit_that_gitops_would_revert_says_so():
    manifests = {DRIVER.key: {"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "fleet"}}}}
    findings = found(policy("driver", file="", paused=True), objects={"manifests": manifests})
    assert "Flux manages the policy" in findings[Code.PAUSED].message


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({}, "does not run on it"),
        ({"feature.node.kubernetes.io/pci-1e52.present": "true"}, "deviceLabelFields"),
        ({"feature.node.kubernetes.io/cpu-model.id": "1"}, "PCI class 12"),
    ],
)
def test_a_missing_presence_label_comes_with_its_cause(labels, cause):
    assert cause in found(DRIVER, nodes=[Node("n1", labels)])[Code.PRESENCE_LABEL_MISSING].message


def test_only_services_that_a_rollout_needs_count():
    def endpoints(name, **labels):
        metadata = {"namespace": "ns", "labels": {"kubernetes.io/service-name": name, **labels}}
        return {"metadata": metadata, "endpoints": [{"targetRef": {"uid": name}}, {"conditions": {"ready": False}}]}

    def webhook(name, resource):
        service = {"service": {"namespace": "ns", "name": name}}
        return {"name": name, "clientConfig": service, "failurePolicy": "Fail", "rules": [{"resources": [resource]}]}

    slices = [endpoints("dns", **{"k8s-app": "kube-dns"}), *map(endpoints, ("files", "guard", "certs", "shop"))]
    hooks = [{"webhooks": [webhook("guard", "pods"), webhook("certs", "certificates")]}]
    needed = services.needed(slices, hooks, [], "http://files.ns.svc.cluster.local/tt", "ops")
    assert {name: pods for (_, name), (_, pods) in needed.items()} == {one: {one} for one in ("dns", "files", "guard")}


def test_users_text_stays_text_in_a_fix_and_on_a_terminal():
    odd = "it's $(odd) \x1b[2J"
    shell = Shell(context=odd, inventories=(odd,), policy_file=odd)
    words = shlex.split(shell.rollout())
    assert (words[3], json.loads(words[5])) == (odd, {"policy": odd})
    assert shlex.split(shell.kubectl("get")) == ["kubectl", "get", f"--context={odd}"]
    unwell = fleet(policy("driver"), shell=OVER_SSH, host=replace(facts(headers=False), kernel="{{ 6 * 7 }}\x1b[2J"))
    assert "{{" not in diagnose(unwell)[0].fix
    assert "\x1b" not in as_text(diagnose(unwell), unwell)


def test_an_override_is_aimed_at_the_place_where_the_slots_are():
    setup = new_setup({"cluster": False, "coordination_host": "ops@bastion:2222/srv"}, run_id="", pid=1)
    assert (
        Shell(slots_at=_slots_at(setup)).ttfleet("resume") == "ttfleet resume --coordination-host ops@bastion:2222/srv"
    )


def test_every_code_is_documented_in_the_order_of_the_report():
    rows = re.findall(r"(?m)^\| ((?:`[A-Z]\w+`(?:, )?)+) \|", (ROOT / "docs/reference/doctor-codes.md").read_text())
    assert re.findall(r"\w+", " ".join(rows)) == list(Code)

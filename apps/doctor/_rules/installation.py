"""The parts of ttfleet in a cluster, and the device services beside them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ....plugins.plugin_utils._rules.components.registry import REPAIR
from ....plugins.plugin_utils._rules.objects import node_report
from ....plugins.plugin_utils._rules.selectors import Selector
from ....plugins.plugin_utils._rules.states import COMPONENT, PRESENCE_LABEL
from ....plugins.plugin_utils._text import Json, listing, seconds_of
from .._evidence import SETTLING_SECONDS, Case, Evidence, has_flag
from .._findings import NO_NODE, Code, Finding
from .._shell import asked
from . import workloads

_ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")
# Asked for only when a drain is due, and granted with the rest so that one grant is enough.
_READ_FOR_DRAINS = (
    "endpointslices.discovery.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "volumeattachments.storage.k8s.io",
)
_REPORTS = node_report.PATH.rpartition("/")[2]
_DEVICE_SERVICES = ("discovery", "labeller", "telemetry", "collector", "fabric", "dra")


def check(fleet: Evidence) -> Iterator[Finding]:
    for rule in (_rights, _crds, _vendor, _leaders, _agents, _device_services):
        yield from rule(fleet)
    for pod in fleet.own_pods("controller", "agent", "hook", *_DEVICE_SERVICES):
        if "deletionTimestamp" not in pod["metadata"]:
            yield from _own_pod(fleet, pod)


def _rights(fleet: Evidence) -> Iterator[Finding]:
    """The lists that were forbidden. What could not be looked at must not pass for healthy."""
    resources = sorted(fleet.objects.forbidden)
    if not resources:
        return
    named = re.search(r'User "([^"]+)"', fleet.objects.forbidden[resources[0]])
    user = f"--user={named[1]}" if named else asked("USER_NAME", "who runs the doctor", "--user=")
    grant = ",".join(sorted({*resources, *_READ_FOR_DRAINS}))
    steps = [
        fleet.shell.kubectl("create", "clusterrole", "ttfleet-doctor", "--verb=list", f"--resource={grant}"),
        fleet.shell.kubectl("create", "clusterrolebinding", "ttfleet-doctor", "--clusterrole=ttfleet-doctor", user),
    ]
    message = (
        f"some checks were left out, for lack of the right to list {listing(resources, 10)}; an admin can grant it"
    )
    yield Finding(NO_NODE, Code.MISSING_RIGHTS, message, steps)


def _crds(fleet: Evidence) -> Iterator[Finding]:
    """The CRDs that are missing. A playbook needs none for a policy file, and only a controller reads reports."""
    missing = [
        name
        for name in fleet.objects.missing_crds
        if fleet.objects.deployments
        or fleet.leader
        or not (fleet.shell.policy_file or name in (_REPORTS, REPAIR.plural))
    ]
    if missing:
        message = f"the cluster has no CRD for {listing(missing)}; install it, or if policies live in a file, give -f"
        yield Finding(NO_NODE, Code.CRD_MISSING, message, [fleet.shell.ttfleet("install-crds")])


def _vendor(fleet: Evidence) -> Iterator[Finding]:
    for policy in fleet.policies:
        if said := fleet.condition(policy, "StandingDown").get("message"):
            if named := re.search(r"controller runs \((\w[-\w]*)/(\w[-\w.]*)", said):
                fix = fleet.shell.kubectl("scale", "deployment", named[2], "-n", named[1], "--replicas=0")
            else:
                fix = fleet.shell.kubectl("get", "pods", "--all-namespaces", "-l", policy.kind.key("cr"))
            yield Finding(NO_NODE, Code.VENDOR_OPERATOR_RUNNING, said, [fix])


def _leaders(fleet: Evidence) -> Iterator[Finding]:
    """Two controllers that lead. A Lease is in its controller's namespace, so they do not exclude each other."""
    live = {lease.namespace for lease in fleet.objects.leases if lease.is_live}
    if len(live) < 2:
        return
    ours = sorted((one["metadata"] for one in fleet.objects.deployments), key=lambda one: one["creationTimestamp"])
    older = next((metadata["namespace"] for metadata in ours if metadata["namespace"] in live), min(live))
    fix = fleet.shell.kubectl("scale", "deployment", "-n", older, "-l", f"{COMPONENT}=controller", "--replicas=0")
    message = f"controllers lead in each of {listing(sorted(live))}, and neither sees the other's Jobs; stop one"
    yield Finding(NO_NODE, Code.TWO_CONTROLLERS, message, [fix])


def _own_pod(fleet: Evidence, pod: Json) -> Iterator[Finding]:
    metadata, status, shell = pod["metadata"], pod.get("status", {}), fleet.shell
    node, where = pod["spec"].get("nodeName", NO_NODE), (metadata["name"], "-n", metadata["namespace"])
    subject = f"the {metadata['labels'][COMPONENT]}'s pod {metadata['namespace']}/{metadata['name']}"
    container: Json = next(iter(status.get("containerStatuses", ())), {})
    waiting, last = container.get("state", {}).get("waiting", {}), container.get("lastState", {}).get("terminated", {})
    if is_crash_looping(container):
        said = "".join(f": {line}" for line in last.get("message", "").strip().splitlines()[-1:])
        message = (
            f"{subject} has crashed {container.get('restartCount', 0)} times ({last.get('reason', 'unknown')}{said})"
        )
        kind, owner = workloads.owner_of(pod)
        if last.get("reason") == "OOMKilled" and kind:
            fix = shell.kubectl("set", "resources", kind, owner, *where[1:], f"--limits=memory={_doubled(pod)}")
            yield Finding(node, Code.POD_CRASH_LOOPING, f"{message}; raise its limit, in the chart's values too", [fix])
        else:
            fix = shell.kubectl("logs", *where, "--previous")
            yield Finding(node, Code.POD_CRASH_LOOPING, f"{message}; its last log says why", [fix])
        return
    unplaced = [
        one for one in status.get("conditions", ()) if (one["type"], one["status"]) == ("PodScheduled", "False")
    ]
    if waiting.get("reason") not in _ON_ITS_WAY:
        stuck = waiting
    elif unplaced and not fleet.is_new(pod):
        stuck = unplaced[0]
    else:
        return
    cause = ": ".join(filter(None, (stuck.get("reason"), stuck.get("message"))))
    fix = shell.kubectl("describe", "pod", *where)
    yield Finding(node, Code.POD_NOT_STARTING, f"{subject} does not start ({cause})", [fix])


def is_crash_looping(container: Json) -> bool:
    """Whether it keeps crashing. Between two back-offs, it shows as running or terminated."""
    is_waiting = container.get("state", {}).get("waiting", {}).get("reason") == "CrashLoopBackOff"
    has_crashed = container.get("lastState", {}).get("terminated", {}).get("exitCode")
    return is_waiting or bool(has_crashed and container.get("restartCount", 0) >= 3 and not container.get("ready"))


def _doubled(pod: Json) -> str:
    limit = pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get("memory", "")
    whole = re.fullmatch(r"(\d+)(\w*)", limit)
    return f"{2 * int(whole[1])}{whole[2]}" if whole else "2Gi"


def _agents(fleet: Evidence) -> Iterator[Finding]:
    objects = fleet.objects
    others_report = fleet.leader and any("spec" in report for report in objects.reports.values())
    is_expected = others_report or not all(has_flag(deployment, "--agent-wait=0") for deployment in objects.deployments)
    is_blind = _REPORTS in objects.missing_crds or any(name.startswith(_REPORTS) for name in objects.forbidden)
    is_starting = any(map(fleet.is_new, (*objects.agents, *objects.deployments)))
    if is_blind or is_starting or not (objects.agents or is_expected):
        return
    pods = {pod["spec"].get("nodeName"): pod for pod in fleet.own_pods("agent")}
    selectors = [
        Selector.from_object({"matchLabels": agent["spec"]["template"]["spec"].get("nodeSelector", {})})
        for agent in objects.agents
    ]
    for case in fleet.cases.values():
        node = case.snapshot.node
        is_covered = not selectors or any(selector.matches(node.labels) for selector in selectors)
        if node.in_cluster and node.ready and node.labels.get(PRESENCE_LABEL) == "true" and is_covered:
            yield from _agent(fleet, case, pods.get(case.name))


def _agent(fleet: Evidence, case: Case, pod: Json | None) -> Iterator[Finding]:
    spec, agents, shell = fleet.objects.reports.get(case.name, {}).get("spec", {}), fleet.objects.agents, fleet.shell
    started = [one.get("state", {}).get("running") for one in pod["status"].get("containerStatuses", ())] if pod else []
    is_settled = any(one and fleet.now > seconds_of(one.get("startedAt")) + SETTLING_SECONDS for one in started)
    if case.is_in_turn or (pod and not is_settled):  # one that does not start is a finding of its own
        return
    if spec.get("error"):
        cause = f"its agent cannot read the host ({spec['error']})"
    elif agents and not pod:
        cause = "it has no agent"
    elif not spec:
        cause = "no agent has reported on it"
    elif case.snapshot.node.boot_id not in ("", (spec.get("facts") or {}).get("boot_id")):
        cause = "its agent has not reported since it rebooted"
    else:
        return
    if pod:
        fix = shell.kubectl("delete", "pod", pod["metadata"]["name"], "-n", pod["metadata"]["namespace"])
    elif agents:  # its Events say why, as when the namespace forbids host paths
        metadata = agents[0]["metadata"]
        fix = shell.kubectl("describe", "daemonset", metadata["name"], "-n", metadata["namespace"])
    else:
        fix = shell.helm_upgrade(*fleet.release, "agent.enabled=true")
    yield Finding(case.name, Code.AGENT_MISSING, f"{cause}, so drift there goes unseen", [fix])


def _device_services(fleet: Evidence) -> Iterator[Finding]:
    for pod in fleet.objects.device_services:
        case, metadata = fleet.cases.get(pod["spec"].get("nodeName", "")), pod["metadata"]
        crashes = any(map(is_crash_looping, pod.get("status", {}).get("containerStatuses", ())))
        if case and not case.has_device and (crashes or not fleet.is_new(pod)):
            message = f"it has no device, so the pod of DaemonSet {metadata['namespace']}/{workloads.owner_of(pod)[1]}"
            fix = workloads.with_template(fleet, pod, {"nodeSelector": {PRESENCE_LABEL: "true"}})
            advice = "cannot work there; select its nodes by the presence label"
            yield Finding(case.name, Code.DEVICE_SERVICE_MISPLACED, f"{message} {advice}", [fix])

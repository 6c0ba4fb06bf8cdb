"""What would hold up the drain of a node that needs one."""

from __future__ import annotations

from collections.abc import Iterator

from ....plugins.plugin_utils._rules.drain.disruptions import budget_objections
from ....plugins.plugin_utils._rules.marks import cordon
from ....plugins.plugin_utils._rules.objects.pods import Evacuation, Pod, tolerates_cordon
from ....plugins.plugin_utils._rules.selectors import Selector
from ....plugins.plugin_utils._rules.states import Reason
from ....plugins.plugin_utils._text import Json, listing, seconds_of
from .._evidence import SETTLING_SECONDS, Case, Evidence
from .._findings import Code, Finding
from . import workloads

_LATE_SECONDS = 30  # beyond a deleted pod's grace


def check(fleet: Evidence, case: Case) -> Iterator[Finding]:
    yield from _volumes(fleet, case)
    snapshot = case.snapshot
    if not case.drain or not snapshot.node.in_cluster:
        return
    if cordon.is_foreign(snapshot.node, snapshot.cordon_owners) and not (snapshot.slot or snapshot.node.taken_by):
        policy, by = case.drain.policies[0], snapshot.node.cordon_manager
        who = f"someone else ({by})" if by else "someone else"
        message = f"{who} cordoned it, so {policy} waits"
        message += "; uncordon it, or hand the cordon over, and ttfleet lifts it after the upgrade"
        handover = f"{policy.kind.key('cordoned-by')}={policy.name}"
        fix = fleet.shell.kubectl("annotate", "node", case.name, handover, "--overwrite")
        yield Finding(case.name, Code.EXTERNAL_CORDON, message, [fix])
    pods = case.drain.without_awaited(snapshot)
    for pod, why in pods.refused:
        message = f"pod {pod}{' uses a device and' if pod.uses_device else ''} may not be evicted: it {why}"
        yield Finding(case.name, Code.POD_NOT_EVICTABLE, message, [workloads.delete(fleet, pod)])
    for rule in (_budgets, _returning, _terminating, _endpoints):
        yield from rule(fleet, case, pods)


def _budgets(fleet: Evidence, case: Case, pods: Evacuation) -> Iterator[Finding]:
    for budget in fleet.objects.budgets:
        metadata, status = budget["metadata"], budget.get("status", {})
        objections, healthy = budget_objections(pods.evict, [budget]), status.get("currentHealthy", 0)
        if not objections or status.get("observedGeneration") != metadata.get("generation"):
            continue
        name, namespace = metadata["name"], metadata["namespace"]
        if status.get("disruptionsAllowed"):  # it only slows the drain, unless a replacement fails to start
            continue
        if healthy and healthy >= status.get("expectedPods", 0):
            message = f"{objections[0]}, and never will, for all {healthy} of its pods are healthy; let one go"
            relaxed = {"spec": {"minAvailable": healthy - 1, "maxUnavailable": None}}
            fix = fleet.shell.patch("poddisruptionbudget", name, relaxed, namespace)
        elif _has_lasted(fleet, budget):  # or else the pods of the last drain are still starting
            message = f"{objections[0]}: only {healthy} of its pods are healthy; mend the others, which this shows"
            selector = Selector.from_object(budget["spec"]["selector"]).as_text()
            fix = fleet.shell.kubectl("get", "pods", "-n", namespace, "-l", selector, "-o", "wide")
        else:
            continue
        yield Finding(case.name, Code.EVICTION_BLOCKED, message, [fix])


def _has_lasted(fleet: Evidence, budget: Json) -> bool:
    conditions = budget["status"].get("conditions", ())
    since = max((seconds_of(condition.get("lastTransitionTime")) for condition in conditions), default=0)
    return fleet.now > since + SETTLING_SECONDS


def _returning(fleet: Evidence, case: Case, pods: Evacuation) -> Iterator[Finding]:
    for pod in (pod for pod in pods.evict if pod.uses_device and pod.ignores_cordon and pod.owner_kind):
        whole = fleet.objects.pods.get(pod.uid, {})
        kind, name = workloads.owner_of(whole)
        message = f"pod {pod} uses a device and tolerates the cordon, so it keeps returning until the drain times out"
        if kind == "job":  # its template cannot be changed
            advice = f"suspend Job {name} for the upgrade"
            fix = fleet.shell.patch(kind, name, {"spec": {"suspend": True}}, pod.namespace)
        elif kind:
            advice = f"take that toleration from {kind} {name}, which restarts its pods"
            kept = [toleration for toleration in whole["spec"]["tolerations"] if not tolerates_cordon(toleration)]
            fix = workloads.with_template(fleet, whole, {"tolerations": kept})
        else:
            advice, fix = f"take that toleration from its {pod.owner_kind}, and delete it", workloads.delete(fleet, pod)
        yield Finding(case.name, Code.POD_KEEPS_RETURNING, f"{message}; {advice}", [fix])


def _terminating(fleet: Evidence, case: Case, pods: Evacuation) -> Iterator[Finding]:
    has_timed_out = any(one.node == case.name and one.reason == Reason.DRAIN_TIMEOUT for one in fleet.ledger.failures)
    for pod in pods.leaving:
        metadata = fleet.objects.pods.get(pod.uid, {}).get("metadata", {})
        due, finalizers = metadata.get("deletionTimestamp"), metadata.get("finalizers")
        if not due or fleet.now < seconds_of(due) + (0 if has_timed_out else _LATE_SECONDS):
            continue
        if finalizers:
            cause = f"the finalizer {listing(finalizers)} keeps it; remove that if its controller is gone"
            fix = fleet.shell.patch("pod", pod.name, {"metadata": {"finalizers": None}}, pod.namespace)
        else:
            cause = "its kubelet has not ended it"
            fix = fleet.shell.kubectl("delete", "pod", "-n", pod.namespace, pod.name, "--force", "--grace-period=0")
        yield Finding(case.name, Code.POD_STUCK_TERMINATING, f"pod {pod} was to be gone by {due}, and {cause}", [fix])


def _endpoints(fleet: Evidence, case: Case, pods: Evacuation) -> Iterator[Finding]:
    evicted = {pod.uid: pod for pod in pods.evict}
    for (namespace, name), (use, serving) in fleet.objects.needed_services.items():
        if serving and serving <= evicted.keys():
            pod = evicted[min(serving)]
            message = f"its drain evicts {pod}, and leaves Service {namespace}/{name} with no endpoint. That is {use}"
            fix = _scale(fleet, pod, len(serving) + 1)
            yield Finding(case.name, Code.ONLY_ENDPOINT, f"{message}; run one more on another node", [fix])


def _scale(fleet: Evidence, pod: Pod, replicas: int) -> str:
    kind, name = workloads.owner_of(fleet.objects.pods.get(pod.uid, {}))
    if kind in ("", "job"):
        return fleet.shell.kubectl("describe", "pod", "-n", pod.namespace, pod.name)
    return fleet.shell.kubectl("scale", kind, name, "-n", pod.namespace, f"--replicas={replicas}")


def _volumes(fleet: Evidence, case: Case) -> Iterator[Finding]:
    is_waiting = any(record.reason == Reason.VOLUMES_ATTACHED for record in case.records.values())
    if not case.volumes or (case.is_in_turn and not is_waiting):  # in any drain, they go a little after their pods
        return
    steps = [fleet.shell.ttfleet("detach", case.name)]
    if not case.snapshot.node.unschedulable:
        steps = [fleet.shell.kubectl("cordon", case.name), *steps, fleet.shell.kubectl("uncordon", case.name)]
    message = f"{listing([*case.volumes])} is attached though no pod uses it, and a reboot waits for that"
    yield Finding(case.name, Code.VOLUMES_ATTACHED, f"{message}; if its CSI driver cannot detach it, force it", steps)

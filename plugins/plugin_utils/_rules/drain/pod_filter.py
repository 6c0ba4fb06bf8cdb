"""The drain's filter: which pods must leave a node, and which of those may be evicted."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ..objects.pods import Evacuation, Pod
from ..policy.drain_rules import DrainRules
from ..selectors import Selector
from ..states import COMPONENT


def evacuation(
    pods: Iterable[Pod], rules: Sequence[DrainRules], *, gates: Collection[str], namespace: str, cordoned_at: float = 0
) -> Evacuation:
    """The pods that must leave, sorted into those to evict, those that are leaving, and those that are protected."""
    evict, leaving, refused = [], [], []
    for pod in pods:
        if not rules or pod.finished or pod.owner_kind == "Node":
            continue
        if pod.owner_kind == "DaemonSet":
            if not pod.gates.isdisjoint(gates):
                leaving.append(pod)
            continue
        # A pod that came after the cordon and tolerates it would keep returning: skip it, unless it uses a device.
        came_back = pod.ignores_cordon and 0 < cordoned_at <= pod.created
        chosen_by = [rule for rule in rules if pod.uses_device or (not came_back and _selects(rule.others, pod.labels))]
        # Every MPI job would die with the PMIx service, which leaves only once they have ended.
        must_leave = pod.labels.get(COMPONENT) == "pmix" and any(rule.spares_none for rule in rules)
        if not chosen_by or (pod.namespace == namespace and not must_leave):
            continue
        objections = ["" if pod.namespace == namespace else _objection(pod, rule) for rule in chosen_by]
        is_in_the_way = pod.uses_device or any(rule.spares_none for rule in rules)
        if pod.terminating and (is_in_the_way or not all(objections)):
            leaving.append(pod)
        elif not all(objections):
            evict.append(pod)
        elif is_in_the_way:
            refused.append((pod, objections[0]))
    return Evacuation(tuple(evict), tuple(leaving), tuple(refused))


def _selects(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and selector.matches(labels)


def _objection(pod: Pod, rules: DrainRules) -> str:
    """Why the rules protect the pod from eviction; empty if they do not."""
    if not pod.owner_kind and not rules.force:
        return "has no owner that would replace it; delete it or set drain.force"
    if pod.has_empty_dir and not rules.delete_empty_dir:
        return "has an emptyDir whose data would be lost; delete it or set drain.deleteEmptyDir"
    if pod.asks_to_stay and not pod.uses_device:
        return f"asks to stay with the annotation {pod.asks_to_stay}; delete it or remove that"
    return ""

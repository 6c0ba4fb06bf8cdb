"""What disruption budgets will make of a drain. The API server judges one eviction at a time, so it cannot tell."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..._text import Json, listing
from ..objects.disruption_budget import DisruptionBudget, DisruptionBudgets
from ..objects.pods import Evacuation, Pod


def under(pods: Iterable[Pod], budgets: DisruptionBudgets) -> tuple[Pod, ...]:
    """The pods, each with the budgets that select it."""
    return tuple(replace(pod, budgets=budgets.selecting(pod.namespace, pod.labels)) for pod in pods)


def budget_objections(pods: Sequence[Pod], budgets: Sequence[Json]) -> list[str]:
    """Why `budgets` would not let all of these pods go as things stand."""
    if not (pods and budgets):
        return []
    namespaces = {pod.namespace for pod in pods}
    judged = under(pods, DisruptionBudgets(one for one in budgets if one["metadata"]["namespace"] in namespaces))
    objections = [f"{pod} {why}" for pod in judged if (why := _overlap(pod))]
    for budget, charged in _charged(judged).items():
        if not budget.allowed:
            objections += [f"PodDisruptionBudget {budget} allows no eviction of {pod} at present" for pod in charged]
        elif len(charged) > budget.allowed:
            objections += [f"{_rationing(budget, charged)}: {listing(charged)}"]
    return objections


def rationed(pods: Iterable[Pod]) -> dict[str, str]:
    """By UID, the pods that a dry run lets go one by one, though their budget does not let them go together."""
    return {
        pod.uid: _rationing(budget, charged)
        for budget, charged in _charged(pods).items()
        if 0 < budget.allowed < len(charged)
        for pod in charged
    }


def within_budgets(evacuation: Evacuation) -> Evacuation:
    """`evacuation`, in which the pods that no waiting would get past their budgets count as refused."""
    causes = {pod.uid: why for pod in evacuation.evict if (why := _overlap(pod))}
    for budget, charged in _charged(evacuation.evict).items():
        lost = [pod for pod in charged if not pod.is_replaced]
        # One that allows none at all is tried: that is how an operator asks to move its pods itself.
        if budget.most and len(lost) > budget.most:
            why = f"is one of {len(lost)} pods that cannot start again elsewhere, and PodDisruptionBudget {budget}"
            causes |= {pod.uid: f"{why} spares only {budget.most}; relax it or delete the pod" for pod in lost}
    return replace(
        evacuation,
        evict=tuple(pod for pod in evacuation.evict if pod.uid not in causes),
        refused=(*evacuation.refused, *((pod, causes[pod.uid]) for pod in evacuation.evict if pod.uid in causes)),
    )


def next_evictions(evacuation: Evacuation) -> tuple[Pod, ...]:
    """The pods to evict now. None goes for nothing while another is known to keep the drain from ending."""
    if evacuation.refused:
        return ()
    charged = _charged(evacuation.evict)
    if shut := tuple(pod for budget, pods in charged.items() if budget.most == 0 for pod in pods):
        return shut
    # A pod that is not replaced uses up its budget for good, so it goes after those that are.
    short = (pods for budget, pods in charged.items() if len(pods) > budget.allowed)
    later = {pod.uid for pods in short if any(one.is_replaced for one in pods) for pod in pods if not pod.is_replaced}
    return tuple(pod for pod in evacuation.evict if pod.uid not in later)


def _charged(pods: Iterable[Pod]) -> dict[DisruptionBudget, list[Pod]]:
    """The pods whose eviction each budget would have to allow."""
    charged: dict[DisruptionBudget, list[Pod]] = {}
    for pod in pods:
        if len(pod.budgets) == 1 and not pod.pending and (pod.ready or not pod.budgets[0].frees_unready):
            charged.setdefault(pod.budgets[0], []).append(pod)
    return charged


def _overlap(pod: Pod) -> str:
    """Why a pod under several budgets cannot be evicted; empty for any other."""
    if len(pod.budgets) < 2 or pod.pending:
        return ""
    names = listing(pod.budgets)
    return f"is under the PodDisruptionBudgets {names}, and Kubernetes evicts no pod that has several; keep only one"


def _rationing(budget: DisruptionBudget, charged: Sequence[Pod]) -> str:
    share = f"{budget.allowed} of {len(charged)} evictions"
    return f"PodDisruptionBudget {budget} allows only {share} until a replacement is Ready"

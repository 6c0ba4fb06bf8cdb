"""The marks by which tools that take nodes out of service tell each other so."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..._text import Json

PLANNED, IN_PROGRESS, DRAINING, DRAINED = "MaintenancePlanned", "MaintenanceInProgress", "DrainInProgress", "Drained"
LIFECYCLE = (PLANNED, IN_PROGRESS, DRAINING, DRAINED)
"""Kubernetes's own conditions for a node's maintenance."""
OUR_REASON = "TtfleetRollout"
NODE_MAINTENANCES = ("/apis/maintenance.nvidia.com/v1alpha1", "/apis/nodemaintenance.medik8s.io/v1beta1")
_KURED = "weave.works/kured-reboot-in-progress"
KURED_MEANS_TO = f"marked for a reboot by kured, by the annotation {_KURED}"
"""What `taken_by` says of a node that kured has marked, but that still waits for its lock in service."""


def lifecycle_of(conditions: Iterable[Json]) -> dict[str, str]:
    """The reason of each of those conditions that is true."""
    return {
        one["type"]: one.get("reason", "") for one in conditions if one["type"] in LIFECYCLE and one["status"] == "True"
    }


def taken_by(
    annotations: Mapping[str, str],
    taints: Iterable[Json],
    lifecycle: Mapping[str, str],
    cordon_manager: str,
    *,
    is_down: bool,
) -> str:
    """Words that say which tool has the node, and how that shows. Empty if none has."""
    if _KURED in annotations and is_down:
        return f"being rebooted by kured, by the annotation {_KURED}"
    if cordon_manager == "kured":  # it annotates only if it is told to
        return "cordoned by kured"
    for key in (taint["key"] for taint in taints):
        if f".{key.partition('/')[0]}".endswith(".medik8s.io"):
            return f"taken out by medik8s, by the taint {key}"
    for name in (IN_PROGRESS, DRAINING):
        if lifecycle.get(name, OUR_REASON) != OUR_REASON:
            return f"under another's maintenance, by the condition {name}"
    return KURED_MEANS_TO if _KURED in annotations else ""


def taken_by_requests(requests: Iterable[Json]) -> dict[str, str]:
    """Words for each node that a NodeMaintenance has taken out. One of NVIDIA's may still wait for its budget."""
    taken = {}
    for request in requests:
        conditions = (request.get("status") or {}).get("conditions") or ()
        stage = next((condition.get("reason") for condition in conditions if condition.get("type") == "Ready"), "")
        is_waiting = request.get("apiVersion", "").startswith("maintenance.nvidia.com/") and stage in ("", "Pending")
        if (node := (request.get("spec") or {}).get("nodeName")) and not is_waiting:
            name = "/".join(filter(None, map(request["metadata"].get, ("namespace", "name"))))
            taken[str(node)] = f"taken out by NodeMaintenance {name}"
    return taken
